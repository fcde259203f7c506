"""
Speed and memory against stock SB3 with the argmax workaround, and against sbx if it is installed.

    python benchmarks/speed.py [--repeats N] [--only SECTION ...]
"""

import harness  # isort: skip

import argparse

import cores
import growth
import interfaces
import processes
import rows
import throughput

# A section's docstring is its table's title and header
SECTIONS = [
    *(throughput.on_policy, throughput.as_used, throughput.predict, throughput.off_policy),
    *(processes.footprint, processes.waiting, growth.batched, growth.scaling, growth.slots),
    *(cores.workers, cores.vector_envs, cores.threads, rows.entities, rows.agents, interfaces.interfaces),
]


def main() -> None:
    sections = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    args = parser.parse_args()
    for name in args.only:
        title, *header = str(sections[name].__doc__).split(" | ")
        harness.print_table(title, header, sections[name](args.repeats))


if __name__ == "__main__":
    main()
