package launch

import (
	"errors"
	"os"
	"os/exec"
	"sync"
)

var errStopping = errors.New("the job is stopping")

// A group is the processes that the launcher started, with all their descendants. Each system has
// its own enclosure, which ends them even if the launcher is killed.
type group struct {
	mu       sync.Mutex
	stopping bool
	nodes    *enclosure
	// carriers are the ssh clients. They get no signals, so that they can still bring a remote node's
	// last output and its status.
	carriers *enclosure
}

func newGroup() (*group, error) {
	nodes, err := newEnclosure()
	return &group{nodes: nodes}, err
}

// start starts a node. No node starts after a signal, and so none misses it.
func (g *group) start(cmd *exec.Cmd) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopping {
		return errStopping
	}
	return g.nodes.start(cmd)
}

func (g *group) startCarrier(cmd *exec.Cmd) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopping {
		return errStopping
	}
	if g.carriers == nil {
		if g.carriers, err = newEnclosure(); err != nil {
			return err
		}
	}
	return g.carriers.start(cmd)
}

// signal asks the nodes on this host to stop.
func (g *group) signal(sig os.Signal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopping = true
	g.nodes.signal(sig)
}

func (g *group) kill()  { g.each((*enclosure).kill) }
func (g *group) close() { g.each((*enclosure).close) }

func (g *group) each(f func(*enclosure)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopping = true
	f(g.nodes)
	if g.carriers != nil {
		f(g.carriers)
	}
}
