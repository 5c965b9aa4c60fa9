package exits

import (
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// maxLaunch is more than the length of any launch's id.
	maxLaunch = 64
	// lastMessages lets what a node sent before it exited arrive ahead of the word that it has.
	lastMessages = 100 * time.Millisecond
	// serverTimeout bounds the launcher's wait for a server that it can do without.
	serverTimeout = 2 * time.Second
)

// A Reporter is the launcher's side, for one launch. One that is nil, or not connected, does nothing.
type Reporter struct {
	dial            func() (*nats.Conn, error)
	launch          string
	statuses, exits string
	waiting         chan int

	mu    sync.Mutex
	conn  *nats.Conn
	nodes map[int]status
	size  int
}

// NewReporter returns a Reporter that will reach the nodes by dial.
func NewReporter(namespace string, dial func() (*nats.Conn, error)) *Reporter {
	r := &Reporter{dial: dial, launch: rand.Text(), waiting: make(chan int, 1), nodes: map[int]status{}}
	r.statuses, r.exits = subjects(namespace, r.launch)
	return r
}

// Environ returns the NAME=value for a node.
func (r *Reporter) Environ(node int) string {
	if r == nil {
		return Variable + "="
	}
	return fmt.Sprintf("%s=%s.%d", Variable, r.launch, node)
}

// Connect is called before the nodes start. If it fails they will say why themselves, unless only they
// can reach the server.
func (r *Reporter) Connect() {
	if r == nil {
		return
	}
	conn, err := r.dial()
	if err != nil {
		return
	}
	subscribe(conn, r.statuses, r.hear)
	_ = conn.FlushTimeout(serverTimeout)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conn = conn
}

// hear keeps to a node's first open bus, since the processes that it starts inherit its variables.
func (r *Reporter) hear(s status) {
	if s.Awaits != 0 {
		select {
		case r.waiting <- s.Awaits:
		default: // it will say so again
		}
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if known, ok := r.nodes[s.Node]; ok && !known.Done && known.Bus != s.Bus {
		return
	}
	r.nodes[s.Node] = s
	if r.size == 0 {
		r.size = s.Size
	}
}

// Report tells the other nodes how one has ended, unless its job was done. It does not block.
func (r *Reporter) Report(node int, how string) {
	if r == nil {
		return
	}
	time.AfterFunc(lastMessages, func() {
		r.mu.Lock()
		s, known := r.nodes[node]
		conn := r.conn
		r.mu.Unlock()
		if known && !s.Done && conn != nil {
			publish(conn, r.exits, exit{s.Bus, how})
		}
	})
}

// Waiting gives a job's number of nodes whenever one of them says that it still waits for the start.
func (r *Reporter) Waiting() <-chan int {
	if r == nil {
		return nil
	}
	return r.waiting
}

// Finished reports whether a node's job has ended there.
func (r *Reporter) Finished(node int) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nodes[node].Done
}

// InJob reports whether a node has begun a job and not finished it.
func (r *Reporter) InJob(node int) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s, known := r.nodes[node]
	return known && !s.Done
}

// Size returns the size that the nodes settled on, or 0 if the program set it or they never did.
func (r *Reporter) Size() int {
	if r == nil {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.size
}

// Close disconnects.
func (r *Reporter) Close() {
	if r == nil {
		return
	}
	r.mu.Lock()
	conn := r.conn
	r.conn = nil
	r.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
}
