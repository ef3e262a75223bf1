# shellcheck shell=bash
# Timing a workload whose handlers are in a companion.

# time_companion WORKLOAD COMMAND...: as time_flow.  The command must attach twice to pipeline "p"'s
# computation "count", "window" or "join", do what the PL/pgSQL handlers do, and end well on SIGTERM.
time_companion() {
	(
		until [[ $(sql -At -c "SELECT count(*) FROM flow.computations WHERE pipeline = 'p'") != 0 ]]; do
			sleep 0.05
		done
		exec "${@:2}" >&2
	) &
	COMPANION_PID=$! time_flow "$1" companion || { kill $! && die 'The companion did not do its work.'; }
	wait $!
}
