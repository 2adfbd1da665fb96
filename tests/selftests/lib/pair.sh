# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Programs that come as a server and a client.

TIME_LIMIT=300

# tcp_listening PORT
tcp_listening() {
	local port

	printf -v port %04X "$1"
	grep -qs ":$port 0*:0000 0A " /proc/net/tcp /proc/net/tcp6
}

cm_listening() {
	[[ $(rdma resource show cm_id) == *"state LISTEN "*" comm $1"* ]]
}

# serve COMMAND [ARG...]: starts a server on node1.
serve() {
	timeout $TIME_LIMIT "$@" >"$WORK/server" 2>&1 &
	SERVER=$!
	defer cat "$WORK/server"
	defer end_process $SERVER
}

# visit COMMAND [ARG...]: runs the client on the peer. Both ends must succeed.
visit() {
	on "$PEER" timeout $TIME_LIMIT "$@" 2>&1 | tee "$WORK/client"
	wait "$SERVER" || fail "the server ended with status $?"
}

# tcp_pair PORT COMMAND [ARG...]: for programs whose client takes the server's address last.
tcp_pair() {
	serve "${@:2}"
	wait_for tcp_listening "$1"
	visit "${@:2}" "$(address node1)"
}

# exact_data MODE [ROUNDS]
exact_data() {
	local test=(verbs_data "$1" "${IB_TEST_SEED:-1}" "${2:-${IB_TEST_ROUNDS:-24}}")

	serve "${test[@]}" listen
	wait_for tcp_listening 18600
	visit "${test[@]}" "$(address node1)"
}
