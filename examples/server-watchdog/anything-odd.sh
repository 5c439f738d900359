# Exit 0 wakes the agent, 1 lets it sleep, and anything else is a failure that you are told of.
used=$(df -P / | awk 'NR == 2 { print $5 + 0 }')
load=$(LC_ALL=C uptime | awk '{ print int($NF) }')
[ -n "$used" ] && [ -n "$load" ] || exit 2

[ "$used" -ge 90 ] || [ "$load" -ge "$(($(getconf _NPROCESSORS_ONLN) * 2))" ]
