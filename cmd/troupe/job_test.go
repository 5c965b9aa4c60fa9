//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/deploy/natsserver"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func init() {
	job := func(name string, body func(context.Context, *topology.Comm) error) {
		programs[name] = func([]string) error { return embedded.Run(context.Background(), 0, body) }
	}
	job("sum", sum)
	programs["alone"] = func([]string) error { return embedded.Run(context.Background(), 1, sum) }
	job("forever", func(ctx context.Context, world *topology.Comm) error {
		err := collectives.Barrier(ctx, world)
		fmt.Printf("rank %d has pid %d on %s.\n", world.Rank(), os.Getpid(), world.Node(world.Rank()))
		if world.Rank() == 0 { // the others stay in the collective
			<-ctx.Done()
		}
		return errors.Join(err, collectives.Barrier(ctx, world))
	})
	job("decide", func(ctx context.Context, world *topology.Comm) error {
		bus := actor.SystemOf(ctx).Bus()
		key := fmt.Sprint("key", world.Rank())
		_, first := bus.Decide(ctx, key, []byte("first"))
		winner, second := bus.Decide(ctx, key, []byte("second"))
		if err := errors.Join(first, second, bus.Forget(ctx, key)); err != nil || string(winner) != "first" {
			return fmt.Errorf("decided on %q: %w", winner, err)
		}
		return sum(ctx, world)
	})
	job("path", func(ctx context.Context, world *topology.Comm) error { // it ends once both ranks know their link's path
		bus := actor.SystemOf(ctx).Bus()
		for {
			path := ""
			for _, p := range bus.Stats().Paths {
				if p.Direct {
					path = "direct"
				} else if strings.Contains(p.Reason, "off on this node") {
					path = "off"
				}
			}
			if shortest, err := collectives.AllReduce(ctx, world, len(path), collectives.Min); err != nil || shortest > 0 {
				fmt.Println(path)
				return err
			}
		}
	})
	job("cpus", func(_ context.Context, world *topology.Comm) error {
		status, err := os.ReadFile("/proc/thread-self/status")
		fmt.Printf("rank %d node %s cpus %s\n", world.Rank(), os.Getenv("TROUPE_NODE"), allowedCPUs(status))
		return err
	})
}

func sum(ctx context.Context, world *topology.Comm) error {
	total, err := collectives.AllReduce(ctx, world, world.Rank(), collectives.Sum)
	if err == nil {
		fmt.Printf("rank %d sum %d node %s\n", world.Rank(), total, os.Getenv("TROUPE_NODE"))
	}
	return err
}

// sums returns what the program sum prints when each character of nodes names a rank's node.
func sums(nodes string) []string {
	var lines []string
	for rank, node := range nodes {
		lines = append(lines, fmt.Sprintf("rank %d sum %d node %c", rank, len(nodes)*(len(nodes)-1)/2, node))
	}
	return lines
}

func allowedCPUs(status []byte) string {
	return strings.TrimSpace(strings.TrimPrefix(regexp.MustCompile(`Cpus_allowed_list:.*`).FindString(string(status)), "Cpus_allowed_list:"))
}

// byHand starts a node for each of own, with those variables on top of the shared ones.
func byHand(t *testing.T, program string, shared []string, own ...string) []*process {
	t.Helper()
	var nodes []*process
	for i, variables := range own {
		job := []string{"TROUPE_JOB=job", fmt.Sprint("TROUPE_NODES=", len(own)), fmt.Sprint("TROUPE_NODE=", i)}
		nodes = append(nodes, command(t, slices.Concat(job, shared, strings.Fields(variables)), program).start())
	}
	return nodes
}

// expectSums also checks that the nodes were silent on standard error and left no files.
func expectSums(t *testing.T, nodes []*process, placement string) {
	t.Helper()
	var out string
	for _, p := range nodes {
		out += p.expect(0)
		p.expectTidy()
	}
	expectLines(t, out, sums(placement)...)
}

func (p *process) expectTidy() {
	p.t.Helper()
	for line := range strings.Lines(p.stderr.String()) {
		if !strings.Contains(line, " INFO ") && !strings.Contains(line, "give -store") { // a slow start is logged, and serve warns
			p.t.Errorf("printed %s", line)
		}
	}
	if left, err := os.ReadDir(p.temp); err != nil || len(left) > 0 {
		p.t.Errorf("left %v in its temporary folder: %v", left, err)
	}
}

func serverURL(t *testing.T) string {
	t.Helper()
	server, err := natsserver.Start(natsserver.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	return "NATS_URL=" + server.URL()
}

func TestLauncherRunsAJob(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		expectSums(t, []*process{run("-ranks", "5", self, "sum")}, "00011")
	})
}

func TestLauncherTurnsDirectLinksOnForItsOwnServer(t *testing.T) {
	t.Parallel()
	url := serverURL(t)
	for _, c := range []struct {
		env, flags []string
		want       string
	}{
		{nil, nil, "direct"},
		{nil, []string{"-embed"}, "direct"},
		{nil, []string{"-direct=false"}, "off"},
		{nil, []string{"-env", "TROUPE_DIRECT=0"}, "off"},
		{[]string{"TROUPE_DIRECT=0"}, nil, "off"},
		{[]string{"TROUPE_VIA_NATS=1"}, []string{"-direct"}, "off"},
		{[]string{url}, nil, "off"},
		{[]string{url}, []string{"-direct"}, "direct"},
		{[]string{url, "TROUPE_DIRECT=1"}, nil, "direct"},
	} {
		args := slices.Concat([]string{"troupe", "run", "-nodes", "2", "-ranks", "2"}, c.flags, []string{self, "path"})
		expectLines(t, command(t, c.env, args...).expect(0), c.want, c.want)
	}
}

func TestNodeWithoutRanksIsSilent(t *testing.T) {
	t.Parallel()
	p := troupe(t, "run", "-nodes", "2", self, "alone")
	if expectLines(t, p.expect(0), sums("0")...); strings.Contains(p.stderr.String(), "WARN") {
		t.Errorf("a correct run warned: %s", &p.stderr)
	}
}

func TestLauncherUsesTheServerThatIsNamed(t *testing.T) {
	t.Parallel()
	url := serverURL(t)
	p := command(t, []string{url}, "troupe", "run", "-nodes", "2", "-ranks", "2", "sh", "-c", `echo "NATS_URL=$NATS_URL"; exec "$0" sum`, self)
	expectLines(t, p.expect(0), append(sums("01"), url, url)...)
}

func TestHostfileSlotsPlaceRanks(t *testing.T) {
	t.Parallel()
	hosts := writeFile(t, "alpha slots=1\nbeta:3\n")
	expectLines(t, overSSH(t, "-hostfile", hosts, self, "sum").expect(0), sums("0111")...)
	expectLines(t, overSSH(t, "-hostfile", hosts, "-ranks", "6", self, "sum").expect(0), sums("001111")...)
}

func TestRankfilePlacesAndPins(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux pins")
	}
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		t.Fatal(err)
	}
	all := allowedCPUs(status)
	first := regexp.MustCompile(`\d+`).FindString(all)
	core, err := os.ReadFile("/sys/devices/system/cpu/cpu" + first + "/topology/thread_siblings_list")
	if err != nil {
		core = []byte(first)
	}
	p := overSSH(t, "-rankfile", writeFile(t, "rank 0=alpha slot=0\nrank 1=beta\nrank 2=alpha slot=*\n"), self, "cpus")
	lines := sortedLines(p.expect(0))
	// A cgroup may allow only one of the core's threads.
	if pinned := lines[0]; pinned != "rank 0 node 0 cpus "+first && pinned != "rank 0 node 0 cpus "+strings.TrimSpace(string(core)) {
		t.Errorf("got %q, want the core of CPU %s", pinned, first)
	}
	expectLines(t, strings.Join(lines[1:], "\n"), "rank 1 node 1 cpus "+all, "rank 2 node 0 cpus "+all)

	overSSH(t, "-rankfile", writeFile(t, "rank 0=alpha slot=9999\n"), self, "cpus").expect(1, "rank 0", "no core 9999")
}

func TestOpenSizeFollowsEachNodesCPUs(t *testing.T) {
	t.Parallel()
	// All three are on this host's CPUs, so each takes a third of what it has.
	nodes := byHand(t, "sum", []string{serverURL(t)}, "GOMAXPROCS=3", "GOMAXPROCS=9", "GOMAXPROCS=6")
	expectSums(t, nodes, "011122")
}

func TestKilledNodeEndsTheOthersWithItsName(t *testing.T) {
	t.Parallel()
	t.Run("by hand", func(t *testing.T) {
		t.Parallel()
		nodes := byHand(t, "forever", []string{serverURL(t), "TROUPE_RANKS=3", "TROUPE_DEAD_AFTER=2s"}, "", "", "")
		var names []string
		for _, p := range nodes {
			names = append(names, p.await(1, ` on (\S+)\.\n`)...)
		}
		nodes[1].signal(syscall.SIGKILL)
		nodes[0].expect(1, names[1], "lost")
		nodes[2].expect(1, names[1], "lost")
	})
	t.Run("launched", func(t *testing.T) {
		bothWays(t, func(t *testing.T, run func(...string) *process) {
			p := run("-ranks", "2", self, "forever").start()
			pids := p.await(2, `pid (\d+) `)
			kill(t, p.await(1, `rank 1 has pid (\d+) `)[0], syscall.SIGKILL)
			p.expect(137, "troupe: node 1 ", "signal 9")
			expectGone(t, pids)
		})
	})
}

func TestSignalInMidCollectiveLeavesNothing(t *testing.T) {
	for sig, status := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143, syscall.SIGKILL: -1} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			p := troupe(t, "run", "-nodes", "2", "-ranks", "4", self, "forever").start()
			pids := p.await(4, `pid (\d+) `)
			p.signal(sig)
			p.expect(status)
			expectGone(t, pids)
			if left, _ := os.ReadDir(p.temp); len(left) > 0 {
				t.Errorf("left %v", left)
			}
		})
	}
}

func TestNodesThatDisagreeAllSaySo(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ first, second, want string }{
		"size":      {"TROUPE_RANKS=4", "TROUPE_RANKS=5", `disagree.*4.*5|disagree.*5.*4`},
		"open size": {"TROUPE_RANKS=2", "", `disagree`},
		"count":     {"TROUPE_RANKS=4", "TROUPE_RANKS=4 TROUPE_NODES=3", `disagree.*2.*3|disagree.*3.*2`},
		"index":     {"TROUPE_RANKS=4", "TROUPE_RANKS=4 TROUPE_NODE= SLURM_PROCID=0", `(index|node) 0`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, p := range byHand(t, "sum", []string{serverURL(t)}, c.first, c.second) {
				if out := p.expect(1); out != "" || !regexp.MustCompile(c.want).MatchString(p.stderr.String()) {
					t.Errorf("printed %q and %s", out, &p.stderr)
				}
			}
		})
	}
}

func TestServePrintsWhatToPaste(t *testing.T) {
	t.Parallel()
	server := command(t, []string{"NATS_TOKEN=it's $ecret"}, "troupe", "serve", "-listen", "127.0.0.1:0", "-job", "my job").start()
	if got := server.await(1, `(\$env:NATS_TOKEN.*)\n`)[0]; got != `$env:NATS_TOKEN='it''s $ecret'; $env:TROUPE_DIRECT='1'; $env:TROUPE_JOB='my job'; $env:TROUPE_NODES='2'` {
		t.Errorf("for PowerShell it printed %s", got)
	}
	paste, _, _ := strings.Cut(server.stdout.String(), "# PowerShell")
	var nodes []*process
	for node := range 2 {
		p := command(t, []string{"TROUPE_RANKS=3", fmt.Sprint("TROUPE_NODE=", node)}, "-c", paste+`exec "$0" decide`, self)
		p.cmd.Path, p.cmd.Args[0] = "/bin/sh", "sh"
		nodes = append(nodes, p.start())
	}
	expectSums(t, nodes, "001")
	server.signal(syscall.SIGINT)
	server.expect(0)
	server.expectTidy()
}

func TestOneNodeServesTheOthers(t *testing.T) {
	t.Parallel()
	address := testkit.FreeAddress(t)
	shared := []string{"NATS_TOKEN=secret", "TROUPE_RANKS=3", "TROUPE_NODES=2"}
	host := byHand(t, "decide", shared, "TROUPE_LISTEN="+address)
	if !eventually(func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}) {
		t.Fatalf("nothing listens: %s", &host[0].stderr)
	}
	expectSums(t, append(host, byHand(t, "decide", shared, "TROUPE_NODE=1 NATS_URL="+address)...), "001")
}

func TestCopiesFormAClusterOverTLS(t *testing.T) {
	t.Parallel()
	routes := []string{testkit.FreeAddress(t), testkit.FreeAddress(t), testkit.FreeAddress(t)}
	shared := append(newCertificate(t).variables(), "NATS_TOKEN=secret", "TROUPE_RANKS=4", "TROUPE_ROUTES="+strings.Join(routes, ","))
	const listen = "TROUPE_CLUSTER_LISTEN="
	expectSums(t, byHand(t, "decide", shared, listen+routes[0], listen+routes[1], listen+routes[2]), "0012")
}

func TestServerInsideNodeZero(t *testing.T) {
	t.Parallel()
	expectLines(t, troupe(t, "run", "-embed", "-ranks", "4", "-nodes", "3", self, "sum").expect(0), sums("0012")...)
	troupe(t, "run", "-embed", "-nodes", "2", self, "arguments").expect(1, "node 0 ended without serving NATS")
	troupe(t, "run", "-embed", "-survive", self, "sum").expect(2, "-survive")
}
