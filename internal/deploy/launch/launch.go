// Package launch runs copies of a program, here or on other hosts through ssh or srun, as one unit:
// their output arrives in whole lines, they meet signals and job control together, one's failure ends
// the rest, and none outlives the launcher, however that ends.
package launch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/deploy/exits"
	"github.com/troupe/troupe/internal/deploy/hostfile"
)

// lastOutput is how long the reader of the output is waited for, once the user has asked to stop.
const lastOutput = 3 * time.Second

// A Job is a program and the nodes to run it as.
type Job struct {
	Command  []string // the program and its arguments
	Nodes    []Node
	Carrier  Carrier       // for the nodes on other hosts
	Shipment *Shipment     // what is copied to those hosts; may be nil
	Tag      bool          // start each line of output with its node's index
	Survive  bool          // a node's failure ends no other, and the job fails only if all do
	Grace    time.Duration // between asking a node to stop and killing it
	Hosted   string        // where node 0 will serve NATS for the others, if it is to; all must be local

	Exits *exits.Reporter // tells the nodes of each other's ends; may be nil

	Stdin          *os.File // for node 0
	Stdout, Stderr io.Writer
	Signals        <-chan os.Signal // passed on to the nodes; a second one that ends the job kills them
}

// A Node is one copy of the program.
type Node struct {
	Host hostfile.Host // without a name for this host
	Env  []string      // NAME=value, beside what it inherits

	// Server, if set for a remote node, is the port of a NATS server on the launcher's host.
	// The node's NATS_URL names it by the address that its login came from.
	Server string
}

// Run returns when every node has ended and its output is written. The error is an [*ExitError] for
// the first node that failed, with any that then exited with the same status, or for a signal. It names the
// nodes that had to be stopped.
func (j *Job) Run() error {
	if j.Hosted == "" {
		j.Exits.Connect()
	}
	return j.each(func(r *run, node int) error {
		switch {
		case j.Hosted != "":
			return r.runHosted(node)
		case j.Nodes[node].Host.Name == "":
			return r.runLocal(node)
		}
		return r.runRemote(node)
	})
}

// Unreachable logs in to the nodes' hosts, and reports for each node whether that failed.
func (j *Job) Unreachable() ([]bool, error) {
	failed := make([]bool, len(j.Nodes))
	probe := *j
	probe.Exits = nil
	return failed, probe.each(func(r *run, node int) error {
		failed[node] = j.Nodes[node].Host.Name != "" && !r.reachable(node)
		return nil
	})
}

// each supervises a call of f for each node.
func (j *Job) each(f func(r *run, node int) error) error {
	procs, err := newGroup()
	if err != nil {
		return fmt.Errorf("set up the nodes' process group: %w", err)
	}
	stopping, stop := context.WithCancel(context.Background())
	defer stop()
	r := &run{
		Job: j, procs: procs, out: newOutput(j.Stdout, j.Stderr), endings: make(chan ending, len(j.Nodes)), stopping: stopping, stop: stop,
		logins: make(chan struct{}, maxLogins), hosts: map[string]*hostTurns{}, listening: make(chan struct{}),
	}
	r.grace, r.endGrace = context.WithCancel(context.Background())
	defer r.endGrace()
	r.emptied = sync.OnceValue(func() <-chan struct{} { return procs.emptied(r.grace) })
	for _, node := range j.Nodes {
		r.hosts[node.Host.Name] = &hostTurns{logins: make(chan struct{}, maxHostLogins)}
	}
	for node := range j.Nodes {
		go func() { r.endings <- ending{node, f(r, node)} }()
	}
	err = r.supervise()
	procs.close()

	// Whoever reads the output may take their time, unless the user has asked to stop.
	var giveUp <-chan time.Time
	if r.interrupted {
		giveUp = time.After(lastOutput)
	}
	for written := r.out.finish(); ; {
		select {
		case writeErr := <-written:
			return cmp.Or(err, writeErr)
		case sig := <-j.Signals:
			if !r.passOn(sig) && time.Since(r.interruptedAt) >= sameRequest {
				return interrupted{cmp.Or(err, interruption(sig))}
			}
		case <-giveUp:
			return err
		}
	}
}

// A run is a job in progress.
type run struct {
	*Job
	procs   *group
	out     *output
	endings chan ending // one for each node

	logins    chan struct{} // has a value for each login under way
	hosts     map[string]*hostTurns
	listening chan struct{} // closed once node 0 serves at Hosted

	stopping      context.Context // done once the nodes are to stop
	stop          func()
	grace         context.Context // done once they have been killed
	endGrace      func()
	emptied       func() <-chan struct{} // closed once nothing of the nodes is left on this host
	interrupted   bool
	interruptedAt time.Time
}

// hostTurns keep the nodes of one host out of each other's way.
type hostTurns struct {
	logins   chan struct{} // has a value for each login under way
	shipping sync.Mutex
}
