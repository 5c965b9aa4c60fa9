//go:build linux

package faults

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A service is a named pool's replicas.
type service struct {
	*round
	deadAfter time.Duration
	replicas  []*process
	started   int
}

// calm is the DeadAfter of scenarios in which no host is to be taken for dead.
const calm = 10 * time.Second

func (r *round) startService(deadAfter time.Duration) *service {
	s := &service{round: r, deadAfter: deadAfter}
	r.startCluster(0)
	for i := range poolHosts {
		s.replicas = append(s.replicas, s.add("replica", replicaArgs{Identity: fmt.Sprint("pod", i)}))
	}
	awaitAll(s.replicas, "ready")
	return s
}

func (s *service) add(program string, args any) *process {
	s.started++
	return s.startNode(s.addHost(fmt.Sprint(program, s.started)), s.started, s.deadAfter, program, args)
}

func (s *service) startClient(args clientArgs) *process {
	p := s.add("client", args)
	p.await("ready")
	return p
}

func stop(processes ...*process) {
	processes[0].t.Helper()
	tellAll(processes, "stop")
	succeed(processes...)
}

// rollPool replaces every replica in turn, while a client tells, asks, and asks all ranks together.
func rollPool(r *round) { r.startService(calm).roll(func() {}) }

// killPoolServer is rollPool just after a server has died, which may be the arbiter's leader.
func killPoolServer(r *round) { r.startService(calm).roll(func() { r.servers[r.IntN(3)].kill() }) }

func (s *service) roll(first func()) {
	r, client := s.round, s.startClient(clientArgs{Task: entering})
	first()
	all := append(slices.Clone(s.replicas), client)
	for _, i := range r.Perm(poolHosts) {
		time.Sleep(r.between(0, 500*time.Millisecond))
		stop(s.replicas[i])
		s.replicas[i] = s.add("replica", replicaArgs{})
		s.replicas[i].await("ready")
		all = append(all, s.replicas[i])
	}
	s.expectNothingLost(client, all)
}

// expectNothingLost stops a client that is entering, which fails if a ledger has lost its count, and then the replicas.
func (s *service) expectNothingLost(client *process, all []*process) {
	r := s.round
	stop(client)
	stop(s.replicas...)
	for _, p := range all {
		if dead := p.seen("dead letter"); len(dead) > 0 {
			r.Errorf("%s has %d dead letters, the first for: %s", p.name, len(dead), dead[0].Text)
		}
	}
	r.Logf("%d messages", client.await("done").Count)
}

// rollBadRelease is a rollout under load that starts each new replica before it stops an old one, and
// stops at one that fails. It is tried three times, as a supervisor would.
func rollBadRelease(r *round) {
	s := r.startService(calm)
	if r.IntN(2) == 0 { // so that the share is two ranks, of which one may be created
		stop(s.replicas[0])
		s.replicas = s.replicas[1:]
	}
	client := s.startClient(clientArgs{Task: entering})
	all := append(slices.Clone(s.replicas), client)
	for range 3 {
		time.Sleep(r.between(0, 500*time.Millisecond))
		bad := s.add("replica", replicaArgs{Broken: true, Sound: r.IntN(poolSize / (len(s.replicas) + 1))})
		bad.until("its start to end", func() bool { return bad.over() || len(bad.seen("ready")) > 0 })
		if len(bad.seen("ready")) > 0 || bad.wait() == nil || !strings.Contains(bad.output(), "wrong password") {
			r.Fatalf("the rollout would go on past %s", bad.name)
		}
		all = append(all, bad)
	}
	s.expectNothingLost(client, all)
}

// restartPoolHost kills a replica under load, and starts another with its identity.
func restartPoolHost(r *round) {
	s, i := r.startService(calm), r.IntN(poolHosts)
	client, victim := s.startClient(clientArgs{Task: working}), s.replicas[i]
	victim.await("ran")
	victim.kill()
	time.Sleep(r.between(0, time.Second))
	s.started++
	home := s.addHost(fmt.Sprint("replica", s.started))
	began := time.Now()
	again := s.startNode(home, s.started, s.deadAfter, "replica", replicaArgs{Identity: fmt.Sprint("pod", i)})
	took := answeredWithout(client, victim, began)
	if r.Logf("the ranks answered %v after the start", took); took > time.Second {
		r.Error("that is over a second")
	}
	s.replicas = append(s.replicas, again)
	stop(client)
	stop(slices.DeleteFunc(slices.Clone(s.replicas), (*process).over)...)
	s.expectNoCallRanTwice()
}

// answeredWithout waits for a reply from each rank, later than a time and not from the victim, and
// returns how much later the last came.
func answeredWithout(client, victim *process, since time.Time) (took time.Duration) {
	client.t.Helper()
	for rank := range poolSize {
		client.until(fmt.Sprint("a reply of rank ", rank), func() bool {
			for _, e := range client.seen("reply") {
				if e.Count == rank && e.Text != victim.name && e.Time.After(since) {
					took = max(took, e.Time.Sub(since))
					return true
				}
			}
			return false
		})
	}
	return took
}

func (s *service) expectNoCallRanTwice() {
	ran := map[int]string{}
	for _, p := range s.replicas {
		for _, e := range p.seen("ran") {
			if ran[e.Count] != "" {
				s.Errorf("call %d ran on %s and on %s", e.Count, ran[e.Count], p.name)
			}
			ran[e.Count] = p.name
		}
	}
}

// killPoolHost kills a replica under load. The client fails on any error but ErrOutcomeUnknown.
func killPoolHost(r *round) {
	s := r.startService([]time.Duration{time.Second, 3 * time.Second, 10 * time.Second}[r.IntN(3)])
	client, victim := s.startClient(clientArgs{Task: working}), s.replicas[r.IntN(poolHosts)]
	victim.await("ran")
	time.Sleep(r.between(0, time.Second))
	struck := time.Now()
	victim.kill()
	took := answeredWithout(client, victim, struck)
	if took > s.deadAfter+leeway {
		r.Errorf("the ranks answered after %v, and DeadAfter is %v", took, s.deadAfter)
	}
	stop(client)
	stop(slices.DeleteFunc(slices.Clone(s.replicas), (*process).over)...)
	s.expectNoCallRanTwice()
	r.Logf("answered after DeadAfter (%v) and %v; %d outcomes unknown", s.deadAfter, took-s.deadAfter, len(client.seen("unknown")))
}

func pausePoolHost(r *round) {
	suspendPoolHost(r, func(p *process) { p.signal(syscall.SIGSTOP) }, func(p *process) { p.signal(syscall.SIGCONT) })
}

func cutPoolHost(r *round) {
	suspendPoolHost(r, func(p *process) { r.partition(p.host) }, func(*process) { r.heal() })
}

// suspendPoolHost takes away a replica whose ranks are in a method and have messages waiting. The
// methods return once other replicas have those ranks.
func suspendPoolHost(r *round, away, back func(*process)) {
	s := r.startService(2 * time.Second)
	client, victim := s.startClient(clientArgs{Task: working}), s.replicas[r.IntN(poolHosts)]
	victim.await("ran")
	victim.tell("fill")
	own := victim.await("filled").Count
	victim.until("its ranks hold", func() bool { return len(victim.seen("holding")) == own })
	before := len(victim.seen("ran"))
	struck := time.Now()
	away(victim)
	answeredWithout(client, victim, struck)
	victim.tell("go on")
	time.Sleep(r.between(0, time.Second))
	back(victim)
	if !victim.await("ended").Evicted {
		r.Errorf("%s did not get ErrEvicted", victim.name)
	}
	stop(client)
	stop(s.replicas...)
	if started := len(victim.seen("followed")) + len(victim.seen("ran")) - before; started > 0 || own == 0 {
		r.Errorf("%s started %d methods of the %d ranks that it had lost", victim.name, started, own)
	}
	s.expectNoCallRanTwice()
}

// askPoolTogether has three clients make over 10,000 calls, and kills one of them.
func askPoolTogether(r *round) {
	const calls = 4500
	s := r.startService(calm)
	var clients []*process
	for i := range 3 {
		clients = append(clients, s.startClient(clientArgs{summing, i * calls, calls}))
	}
	victim := clients[r.IntN(3)]
	clients = slices.DeleteFunc(clients, func(p *process) bool { return p == victim })
	began := time.Now()
	victim.await("progress")
	time.Sleep(r.between(0, 100*time.Millisecond))
	victim.kill()
	for _, p := range clients {
		for n := range calls / 100 {
			p.until("more progress", func() bool { return len(p.seen("progress")) > n })
		}
		r.Logf("%s: %d of %d calls were answered and the rest given up, in %v", p.name, p.await("done").Count, calls, time.Since(began))
	}
	succeed(clients...)
	stop(s.replicas...)
}

// killSweepWorkers runs samples/sweep alone, and then with four workers of which two are killed. A
// run of ten times the points must take about the same memory.
func killSweepWorkers(r *round) {
	sweep := filepath.Join(r.dir, "sweep")
	if out, err := exec.Command("go", "build", "-o", sweep, "../samples/sweep").CombinedOutput(); err != nil {
		r.Fatalf("build: %v\n%s", err, out)
	}
	r.startCluster(0)
	home := r.addHost("home")
	start := func(name string, env []string, rows int) *process {
		return home.start(name, env, sweep, "run", "-days", "5", "-contact", fmt.Sprint("0.1:1:", rows), "-recovery", "0.1:0.5:1000", "-out", filepath.Join(r.dir, name))
	}
	const deadAfter, few, many = 3 * time.Second, 20, 200
	first := start("alone", nil, many)
	followSweep(first, "the exit", first.over)
	succeed(first)

	var workers []*process
	for i := range 4 {
		w := r.addHost(fmt.Sprint("worker", i)).start(fmt.Sprint("worker", i), r.natsEnv(i, deadAfter), sweep, "worker")
		w.until("joining", func() bool { return strings.Contains(w.output(), "working as") })
		workers = append(workers, w)
	}
	small := peakMemory(start("small", r.natsEnv(0, deadAfter), few))
	run, mark := start("shared", r.natsEnv(0, deadAfter), many), fmt.Sprintf(" %d%%", 10+r.IntN(50))
	followSweep(run, "mid-run", func() bool { return strings.Contains(run.output(), mark) })
	for _, i := range r.Perm(len(workers))[:len(workers)/2] {
		workers[i].kill()
	}
	large := peakMemory(run)

	alone, _ := os.ReadFile(filepath.Join(r.dir, "alone"))
	shared, err := os.ReadFile(filepath.Join(r.dir, "shared"))
	if err != nil || !bytes.Equal(alone, shared) || bytes.Count(shared, []byte("\n")) != many*1000+1 {
		r.Errorf("the files differ, with %d and %d bytes: %v", len(alone), len(shared), err)
	}
	if r.Logf("peak memory: %d KiB for %d,000 points, %d KiB for %d,000", small, few, large, many); large > small*5/4 {
		r.Error("memory grows with the points")
	}
}

// followSweep waits for a condition for as long as a sweep's progress bar moves.
func followSweep(p *process, what string, ok func() bool) {
	p.t.Helper()
	steps := func() int { return strings.Count(p.output(), "% ") }
	for !ok() {
		before := steps()
		p.until(what, func() bool { return ok() || steps() > before })
	}
}

// peakMemory waits for a sweep to succeed, and returns its largest resident size in KiB. The figure
// that wait returns will not do, as it starts from that of the parent.
func peakMemory(p *process) (peak int) {
	p.t.Helper()
	followSweep(p, "the exit", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
		if _, rest, ok := strings.Cut(string(status), "VmHWM:"); ok {
			_, _ = fmt.Sscan(rest, &peak)
		}
		return p.over()
	})
	succeed(p)
	return peak
}

// mixVersions runs two releases of a service as one pool. Each lists its own rank's reply first.
func mixVersions(r *round) {
	s := &service{round: r, deadAfter: calm}
	r.startCluster(0)
	want := map[*process]string{
		s.add("release", false): "[{tea 6} {tea 6}]",
		s.add("release", true):  "[{tea [loose seen] 4} {tea [] 4}]",
	}
	for p, replies := range want {
		if got := p.await("replies").Text; got != replies {
			r.Errorf("%s got %s, want %s", p.name, got, replies)
		}
	}
	for p := range want {
		stop(p)
	}
}
