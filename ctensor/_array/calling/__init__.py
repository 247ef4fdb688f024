"""How a call's arguments are read, in any dialect, and how its result reaches `out=`."""
