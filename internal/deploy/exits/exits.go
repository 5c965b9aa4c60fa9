// Package exits tells a job's nodes at once that one of them has exited, which the launcher knows long
// before they would notice the silence.
//
// Each node tells the launcher which bus it runs its job on, and when that job is done. If its process
// ends in between, the launcher names that bus to the others, who give up their links to it. A bus has a
// random id, so the word can mean no other process and no other run. Every message is sent once: if it is
// lost, the nodes notice the silence as they would without a launcher.
//
// A node also says, again and again, that it waits for the job to start. From that the launcher learns
// that a node which has ended is missed.
//
// The package may import the transport and natsbus, and nothing else of deploy.
package exits

import (
	"cmp"
	"encoding/json"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/natspath"
	"github.com/troupe/troupe/natsbus"
)

// Variable names a launch and a node of it, with a dot between them.
const Variable = "TROUPE_LAUNCH"

// A status goes from a node to the launcher.
type status struct {
	Node int
	Bus  natsbus.Node
	Size int // of the job, if the program left that open
	Done bool

	Awaits int // if not 0, all that the status says: the job cannot start until it has so many nodes
}

// An exit goes from the launcher to all nodes.
type exit struct {
	Bus natsbus.Node
	How string
}

func subjects(namespace, launch string) (statuses, exits string) {
	prefix := natspath.AppendEscaped(nil, cmp.Or(namespace, "troupe"), '%')
	prefix = natspath.AppendEscaped(append(prefix, ".launch."...), launch, '%')
	return string(prefix) + ".status", string(prefix) + ".exit"
}

func publish[T status | exit](conn *nats.Conn, subject string, message T) {
	data, _ := json.Marshal(message) // numbers and strings
	_ = conn.Publish(subject, data)
}

func subscribe[T status | exit](conn *nats.Conn, subject string, f func(T)) {
	_, _ = conn.Subscribe(subject, func(m *nats.Msg) { // it ends with the connection
		var message T
		if json.Unmarshal(m.Data, &message) == nil {
			f(message)
		}
	})
}
