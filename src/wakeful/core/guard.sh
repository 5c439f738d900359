# Ends the tree of process $1 when a line, or the end of the file, arrives on standard input.
# It is a shell script because one runs beside every child, and Python is slow to start.
read -r _

# Rows of: pid, parent, group and, on Linux, session.
processes() {
    if [ -r /proc/self/stat ]; then cat /proc/[0-9]*/stat; else ps -A -o pid= -o ppid= -o pgid=; fi
}

# Programs such as `timeout` and `setsid` leave the group, so follow session and parentage too.
groups=$(processes | awk -v root="$1" '
    /\) Z / { next }
    { sub(/\(.*\) . /, ""); parent[$1] = $2; group[$1] = $3 }
    $3 == root || $4 == root { ours[$1] = 1 }
    END {
        do {
            grew = 0
            for (pid in parent)
                if (!(pid in ours) && (parent[pid] in ours)) { ours[pid] = 1; grew = 1 }
        } while (grew)
        for (pid in ours) if (group[pid] > 1 && !seen[group[pid]]++) print "-" group[pid]
    }')

# A moment to remove lock files, then no choice.
if [ -n "$groups" ]; then
    kill -s TERM -- $groups
    sleep 0.1
fi
kill -s KILL -- "-$1" $groups
