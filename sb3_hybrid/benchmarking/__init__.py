"""Tasks × algorithms × seeds. The interface is ``sb3-hybrid benchmark``; nothing here is public."""
