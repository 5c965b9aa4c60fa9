//go:build linux

package faults

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"
)

// These are the faults that cost a job some of its nodes.

const (
	// leeway is how much longer than DeadAfter a call may go on after a fault.
	leeway = 2 * time.Second
	// elections is how much longer Shrink and Agree may take when a server is among the victims. The
	// servers wait up to 9 s before they hold one, and it may have to be repeated.
	elections = 20 * time.Second
)

// An ordeal is a job that is about to lose nodes. When it meets, before its task or as its task, it is
// two jobs, the second of which has the last two nodes.
type ordeal struct {
	*round
	args            survivorArgs
	nodes           []*process
	victims, spared []*process
	struck          time.Time // the latest fault
	deadAfter       time.Duration
	arbitration     time.Duration
}

// plan chooses a job. Its node i starts at server i%3.
func (r *round) plan() *ordeal {
	o := &ordeal{round: r, deadAfter: time.Second, args: survivorArgs{shape: shape{Job: "job", Nodes: 3 + r.IntN(4), Each: 1 + r.IntN(2)}}}
	switch n := r.IntN(10); {
	case n < 2:
		o.args.Task = shrinking
	case n < 3:
		o.args.Task = agreeing
	case n < 5:
		o.args.Task, o.args.Nodes = admitting, max(o.args.Nodes, 5)
	default:
		o.args.Task = calls[r.IntN(len(calls))].name
	}
	if o.args.Task != admitting && r.IntN(3) == 0 {
		o.args.Meet = admitting
	}
	return o
}

// begin starts the job, and returns at some point of its task. The doomed nodes are the victims.
func (o *ordeal) begin(doomed ...int) {
	o.Logf("%+v, victims %v", o.args, doomed)
	o.startCluster(0)
	for i := range o.args.Nodes {
		args := o.args
		args.Node, args.Left = i, o.args.Nodes-len(doomed)
		for _, role := range []*string{&args.Task, &args.Meet} {
			if hosts := o.args.Nodes - 2; *role == admitting && i < hosts {
				args.Nodes = hosts
			} else if *role == admitting {
				args.Job, *role, args.Nodes, args.Node = "guests", joining, 2, i-hosts
			}
		}
		p := o.startNode(o.addHost(fmt.Sprint("node", i)), i, o.deadAfter, "survivor", args)
		if o.nodes = append(o.nodes, p); slices.Contains(doomed, i) {
			o.victims = append(o.victims, p)
		} else {
			o.spared = append(o.spared, p)
		}
	}
	awaitAll(o.nodes, "running")
	time.Sleep(o.between(0, 50*time.Millisecond))
}

func (o *ordeal) strike(fault func()) {
	fault()
	o.struck = time.Now()
}

func killNode(r *round) {
	o := r.plan()
	o.begin(r.IntN(o.args.Nodes))
	o.strike(o.victims[0].kill)
	o.expectSurvivors(o.spared)
}

// killTwoNodes kills the second at about the time that the others shrink. It is the first node that
// is left, and so the one that chairs that call.
func killTwoNodes(r *round) {
	o := r.plan()
	o.args.Nodes = max(o.args.Nodes, 4)
	o.begin(0, 1+r.IntN(o.args.Nodes-1))
	o.victims[1].kill()
	if o.args.Task == shrinking || o.args.Task == agreeing || r.IntN(3) == 0 {
		time.Sleep(r.between(0, o.deadAfter*3/2))
	} else {
		o.victims[0].await("failed")
	}
	o.strike(o.victims[0].kill)
	o.expectSurvivors(o.spared)
}

// killManyNodes kills most of a job at once, all in a row, as the loss of a rack would.
func killManyNodes(r *round) {
	o := r.plan()
	if o.args.Nodes, o.args.Each, o.deadAfter = 9, 1, 3*time.Second; o.args.Task == admitting {
		o.args.Task = shrinking
	}
	first := r.IntN(5)
	o.begin(upTo(9)[first : first+5]...)
	o.strike(func() {
		for _, p := range o.victims {
			p.signal(syscall.SIGKILL)
		}
	})
	o.expectSurvivors(o.spared)
}

// killNodeOfFragileJob kills a node of a job without Survive, which must end and say why.
func killNodeOfFragileJob(r *round) {
	o := r.plan()
	o.args.Task, o.args.Meet, o.args.Fragile = calls[r.IntN(len(calls))].name, "", true
	o.begin(r.IntN(o.args.Nodes))
	o.strike(o.victims[0].kill)
	o.awaitFailure(o.spared)
	for _, p := range o.spared {
		if text := p.await("error").Text; !strings.Contains(text, "node lost: "+o.victims[0].name) {
			o.Errorf("%s ended with %q, want the loss of %s", p.name, text, o.victims[0].name)
		}
	}
}

func pauseNode(r *round) {
	r.plan().suspend(func(p *process) { p.signal(syscall.SIGSTOP) }, func(p *process) { p.signal(syscall.SIGCONT) })
}

// cutNode sometimes leaves the node cut off, and then it must give up by itself.
func cutNode(r *round) {
	heals := r.IntN(4) > 0
	r.plan().suspend(func(p *process) { r.partition(p.host) }, func(*process) {
		if heals {
			r.heal()
		}
	})
}

// suspend takes a node away and brings it back: before the others have shrunk, or after they have
// ended. Either way it must find that it is out.
func (o *ordeal) suspend(away, back func(*process)) {
	o.args.Hold = o.args.Task != shrinking && o.IntN(2) == 0
	o.begin(o.IntN(o.args.Nodes))
	victim := o.victims[0]
	if victim.tell("shrink"); o.args.Hold {
		o.strike(func() { away(victim) })
		o.awaitFailure(o.spared)
		back(victim)
		o.expectOut(o.victims)
		o.release(o.spared)
		o.expectSurvivors(o.spared)
		return
	}
	o.strike(func() { away(victim) })
	o.expectSurvivors(o.spared)
	back(victim)
	o.expectOut(o.victims)
}

// splitCluster cuts off a server with its nodes. Those still hear their own heartbeats, so each side
// takes the other for lost. Either the partition outlasts the job, or both sides race to shrink once
// it has healed.
func splitCluster(r *round) {
	o := r.plan()
	server := r.IntN(3)
	isCall := !slices.Contains([]string{shrinking, agreeing, admitting}, o.args.Task)
	o.args.Hold, o.arbitration = isCall && o.args.Nodes <= 4 && r.IntN(2) == 0, elections
	o.begin(o.clientsOf(server)...)
	o.strike(func() { r.partition(append(hostsOf(o.victims), r.servers[server].host)...) })
	if !o.args.Hold {
		o.expectSurvivors(o.spared)
		if r.IntN(5) > 0 {
			r.heal()
		}
		o.expectOut(o.victims)
		return
	}
	o.awaitFailure(o.nodes)
	time.Sleep(o.deadAfter) // one loss fails a call, and each side is to have lost all of the other
	r.heal()
	o.release(o.nodes)
	winners, losers := o.spared, o.victims
	if winners[0].wait() != nil {
		winners, losers = losers, winners
		o.arbitration = patience // their server has yet to find its way back
	}
	o.expectSurvivors(winners)
	o.expectOut(losers)
}

func (o *ordeal) clientsOf(server int) (nodes []int) {
	for i := server; i < o.args.Nodes; i += 3 {
		nodes = append(nodes, i)
	}
	return nodes
}

// partitionForAboutDeadAfter heals while some nodes have given others up and some have not. Any of them
// may be left then, but all must end, and those that go on must do so together.
func partitionForAboutDeadAfter(r *round) {
	o := r.plan()
	o.args.Task = lingering
	server := r.IntN(3)
	o.begin(o.clientsOf(server)...)
	r.partition(append(hostsOf(o.victims), r.servers[server].host)...)
	time.Sleep(r.between(o.deadAfter/2, 2*o.deadAfter))
	r.heal()
	time.Sleep(r.between(0, 2*o.deadAfter))
	tellAll(o.nodes, "stop")
	var left []string
	for _, p := range o.nodes {
		if p.wait() != nil {
			o.expectReason(p)
			continue
		}
		for _, e := range p.seen("done") {
			if left == nil {
				left = e.Names
			}
			if !slices.Equal(e.Names, left) {
				o.Errorf("%s went on with %v, and another node with %v", p.name, e.Names, left)
			}
		}
	}
	if o.Logf("%v went on", left); left == nil {
		o.Error("no node went on")
	}
}

// awaitFailure waits until the task has failed on the nodes. Of two jobs that meet, the one that has
// lost nobody may instead be waiting for the other.
func (o *ordeal) awaitFailure(nodes []*process) {
	for _, p := range nodes {
		if o.args.Task != admitting || slices.ContainsFunc(o.victims, func(v *process) bool { return o.isGuest(v) == o.isGuest(p) }) {
			allowed := o.deadAfter + leeway
			if o.args.Task == agreeing {
				allowed += o.arbitration
			}
			o.expectWithin(allowed, p, p.await("failed"))
		}
	}
}

func (o *ordeal) isGuest(p *process) bool { return slices.Index(o.nodes, p) >= len(o.nodes)-2 }

// release lets nodes shrink, which starts their time anew.
func (o *ordeal) release(nodes []*process) { o.strike(func() { tellAll(nodes, "shrink") }) }

func (o *ordeal) expectWithin(allowed time.Duration, p *process, e event) {
	o.Helper()
	if took := e.Time.Sub(o.struck); took > allowed {
		o.Errorf("%s reported %q %v after the fault, want at most %v", p.name, e.Kind, took, allowed)
	}
}

// expectSurvivors checks that every rank of the nodes ends in time, with just these nodes.
func (o *ordeal) expectSurvivors(nodes []*process) {
	o.Helper()
	if o.args.Task != shrinking {
		o.awaitFailure(nodes)
	}
	succeed(nodes...)
	var (
		names []string
		took  time.Duration
	)
	for _, p := range nodes {
		names = append(names, p.name)
	}
	for _, p := range nodes {
		done := p.seen("done")
		if len(done) != o.args.Each {
			o.Errorf("%d ranks of %s are done, want %d", len(done), p.name, o.args.Each)
		}
		for _, e := range done {
			if o.expectWithin(o.deadAfter+leeway+o.arbitration, p, e); !slices.Equal(e.Names, names) {
				o.Errorf("%s went on with %v, want %v", p.name, e.Names, names)
			}
			took = max(took, e.Time.Sub(o.struck))
		}
	}
	o.Logf("%v went on after %v", names, took.Round(time.Millisecond))
}

// expectOut checks that the nodes end, knowing why, and have never gone on without the others.
func (o *ordeal) expectOut(nodes []*process) {
	o.Helper()
	for _, p := range nodes {
		if p.wait() == nil || len(p.seen("shrunk")) > 0 {
			o.Fatalf("%s went on too", p.name)
		}
		o.expectReason(p)
	}
}

// expectReason checks that a node was evicted, or else knows that it could not reach enough servers.
func (o *ordeal) expectReason(p *process) {
	o.Helper()
	if e := p.await("error"); !e.Evicted && !e.CutOff && !strings.Contains(e.Text, "JetStream was unavailable") {
		o.Errorf("%s ended with %q, want ErrEvicted, or to have been cut off", p.name, e.Text)
	}
}
