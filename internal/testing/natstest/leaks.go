package natstest

import "go.uber.org/goleak"

// ClusterLeaks has goleak pass over the two goroutines that a cluster's server can leave behind. If it
// shuts down while it makes a Raft group, nats-server 2.15 opens the group's log and never stops it.
// A server that was not shut down leaves many others.
func ClusterLeaks() []goleak.Option {
	return []goleak.Option{
		goleak.IgnoreAnyFunction("github.com/nats-io/nats-server/v2/server.(*fileStore).flushStreamStateLoop"),
		goleak.IgnoreAnyFunction("github.com/nats-io/nats-server/v2/server/ats.Register.func1"),
	}
}
