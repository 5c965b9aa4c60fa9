package launch

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

var errStopping = errors.New("the job is stopping")

// A group is the processes that the launcher started, here and on other hosts, with all their
// descendants. Each system has its own enclosure, which ends them even if the launcher is killed.
type group struct {
	mu      sync.Mutex
	nodes   *enclosure
	remotes map[*remote]bool
	// carriers are ssh and srun. They get none of the nodes' signals, so that they can still bring a
	// remote node's last output and its status.
	carriers *enclosure

	stopSignal os.Signal // the latest; nil until the nodes are to stop
	paused     bool
	closed     bool
}

func newGroup() (*group, error) {
	nodes, err := newEnclosure(false)
	return &group{nodes: nodes, remotes: map[*remote]bool{}}, err
}

// start starts a node. No node starts after a signal, and so none misses it.
func (g *group) start(cmd *exec.Cmd) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopSignal != nil {
		return errStopping
	}
	return g.nodes.start(cmd)
}

func (g *group) startCarrier(cmd *exec.Cmd) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopSignal != nil {
		return errStopping
	}
	if g.carriers == nil {
		if g.carriers, err = newEnclosure(true); err != nil {
			return err
		}
	}
	return g.carriers.start(cmd)
}

// add counts a node on another host in, until remove is called.
func (g *group) add(node *remote) (remove func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.remotes[node] = true
	switch {
	case g.stopSignal != nil:
		node.signal(g.stopSignal)
	case g.paused:
		node.pause()
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.remotes, node)
	}
}

// stop sends a signal that ends the job to the nodes and their descendants.
func (g *group) stop(sig os.Signal) {
	g.resume() // a process that is stopped would not act on it
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopSignal = sig; sig == syscall.SIGKILL {
		g.nodes.kill()
	} else {
		g.nodes.signal(sig)
	}
	for node := range g.remotes {
		node.signal(sig)
	}
}

// notify sends a signal to the nodes' own processes, as kill does to a program that was started directly.
func (g *group) notify(sig os.Signal) {
	g.resume()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.nodes.members {
		_ = p.Signal(sig) // it may have ended
	}
	for node := range g.remotes {
		node.notify(sig)
	}
}

// signalHere sends a signal to the nodes on this host and their descendants, as a terminal would.
func (g *group) signalHere(sig os.Signal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.nodes.signal(sig)
	}
}

func (g *group) pause()  { g.setPaused(true, (*enclosure).pause, (*remote).pause) }
func (g *group) resume() { g.setPaused(false, (*enclosure).resume, (*remote).resume) }

func (g *group) setPaused(paused bool, here func(*enclosure), there func(*remote)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.paused == paused || g.closed {
		return
	}
	g.paused = paused
	here(g.nodes)
	for node := range g.remotes {
		there(node)
	}
}

// emptied returns a channel that is closed once the nodes on this host and their descendants have ended.
// It looks until ctx ends.
func (g *group) emptied(ctx context.Context) <-chan struct{} {
	const look = 100 * time.Millisecond
	empty := make(chan struct{})
	go func() {
		defer close(empty)
		for ctx.Err() == nil && g.nodes.occupied(ctx) {
			time.Sleep(look)
		}
	}()
	return empty
}

// stopCarriers ends the carriers of nodes that have not answered even to SIGKILL.
func (g *group) stopCarriers(force bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.carriers == nil:
	case force:
		g.carriers.kill()
	default:
		g.carriers.signal(syscall.SIGTERM)
	}
}

func (g *group) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopSignal, g.closed = syscall.SIGKILL, true
	g.nodes.close()
	if g.carriers != nil {
		g.carriers.close()
	}
}
