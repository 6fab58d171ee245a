"""The command line: runs, studies and reports for any algorithm of the registry, or the user's own."""

# The exit status when another process holds the run folder: EX_TEMPFAIL.
BUSY = 75
