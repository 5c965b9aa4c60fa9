//go:build unix

package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/deploy/jobenv"
	"github.com/troupe/troupe/internal/testing/testkit"
)

func init() {
	programs["arguments"] = func(args []string) error {
		_, err := fmt.Printf("%q %q\n", args, os.Getenv("EXTRA"))
		return err
	}
	programs["digest"] = func([]string) error {
		input, err := io.ReadAll(os.Stdin)
		fmt.Println(os.Getenv("TROUPE_NODE"), digest(input))
		return err
	}
	programs["job"] = func([]string) error {
		job, err := jobenv.Read(os.Getenv)
		fmt.Printf("%q %s\n", job.Name, digest(fmt.Append(nil, job.Place)))
		return err
	}
	// dribble writes its lines in pieces of random length, and leaves the last one open.
	programs["dribble"] = func([]string) error {
		node := os.Getenv("TROUPE_NODE")
		rng := rand.New(rand.NewPCG(uint64(number(node)), 0))
		text := strings.Join(dribbled(node), "\n")
		for len(text) > 0 {
			n := min(len(text), 1+rng.IntN(1<<rng.IntN(15)))
			fmt.Print(text[:n])
			fmt.Fprint(os.Stderr, strings.ToUpper(text[:n]))
			text = text[n:]
		}
		return nil
	}
}

func digest(data []byte) string { return fmt.Sprintf("%d %x", len(data), sha256.Sum256(data)) }

// dribbled does not use testkit.Size, whose variable ssh does not pass on.
func dribbled(node string) []string {
	lines := make([]string, testkit.UnderRace(110, 300))
	for i := range lines {
		lines[i] = fmt.Sprintf("node%s line %d %s", node, i, strings.Repeat("x", i*7))
	}
	lines[100] += strings.Repeat("y", testkit.UnderRace(1<<17, 1<<20))
	return lines
}

// A way returns the start of a command line that runs two nodes.
type way func(t *testing.T) []string

// bothWays runs a test with the nodes on this host, and behind sshd.
func bothWays(t *testing.T, test func(t *testing.T, run func(args ...string) *process)) {
	t.Helper()
	t.Parallel()
	for name, flags := range map[string]way{
		"local": func(*testing.T) []string { return []string{"-nodes", "2"} },
		"ssh":   func(t *testing.T) []string { return append(startSSHD(t), "-hosts", "alpha,beta") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flags := flags(t)
			test(t, func(args ...string) *process { return troupe(t, slices.Concat([]string{"run"}, flags, args)...) })
		})
	}
}

func TestLinesStayWholeAndInOrder(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		p := run("-tag", self, "dribble")
		p.cmd.Stderr = p.cmd.Stdout // one pipe, as with 2>&1
		streams := map[string][]string{}
		for line := range strings.Lines(p.expect(0)) {
			stream := line[:min(len(line), len("[0] node0"))]
			streams[stream] = append(streams[stream], strings.TrimSuffix(line[min(len(line), len("[0] ")):], "\n"))
		}
		for _, node := range []string{"0", "1"} {
			want := dribbled(node)
			if !slices.Equal(streams["["+node+"] node"+node], want) {
				t.Errorf("node %s's standard output was changed", node)
			}
			if strings.Join(streams["["+node+"] NODE"+node], "\n") != strings.ToUpper(strings.Join(want, "\n")) {
				t.Errorf("node %s's standard error was changed", node)
			}
		}
		if len(streams) != 4 {
			t.Errorf("lines start in %d ways, want 4", len(streams))
		}
	})
}

func TestArgumentsAndVariablesArriveUnchanged(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		args := []string{"-ranks", "3", "--", "-h", "--help", "", " a  b ", "it's", `"\n\`, "$HOME", "`date`", "*", "a;b|c&", "!x", "%s", "two\nlines\n", "\r\t", "é\xff\x81"}
		const extra = "a,b='c'\n$d"
		want := fmt.Sprintf("%q %q", args, extra)
		expectLines(t, run(append([]string{"-env", "EXTRA=" + extra, self, "arguments"}, args...)...).expect(0), want, want)
	})
}

func TestLongestNameAndLargeRankfileArrive(t *testing.T) {
	t.Parallel()
	name, rng := strings.Repeat("é/'\n*.>", 32), rand.New(rand.NewPCG(1, 2))
	places := make([]jobenv.Place, testkit.Size(1000, 70_000)) // in full, more than one variable holds
	var text strings.Builder
	for rank := range places {
		places[rank].Node = min(rank, rng.IntN(2))
		fmt.Fprintf(&text, "rank %d=%s\n", rank, []string{"localhost", "127.0.0.1"}[places[rank].Node])
	}
	args := []string{"-job", name, "-rankfile", writeFile(t, text.String()), self, "job"}
	want := fmt.Sprintf("%q %s", name, digest(fmt.Append(nil, places)))
	expectLines(t, troupe(t, append([]string{"run"}, args...)...).expect(0), want, want)
	expectLines(t, overSSH(t, args...).expect(0), want, want)
}

func TestInputGoesToNodeZero(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		input := make([]byte, testkit.Size(1<<18, 3<<20))
		_, _ = rand.NewChaCha8([32]byte{}).Read(input)
		p := run(self, "digest")
		p.cmd.Stdin = strings.NewReader(string(input))
		expectLines(t, p.expect(0), "0 "+digest(input), "1 "+digest(nil))
	})
}

// stubborn is a node that ignores polite signals, reads no input, and has a child that does the same.
const stubborn = `trap '' INT TERM; sleep 100 & echo "pid $! pid $$ ."; wait`

// withEndlessInput gives the launcher more input than any pipe holds.
func withEndlessInput(p *process) *process {
	p.cmd.Stdin = rand.NewChaCha8([32]byte{})
	return p
}

func TestFirstFailureEndsTheRestAndGivesTheStatus(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		p := run("sh", "-c", `[ $TROUPE_NODE = 1 ] && exit 7; `+stubborn)
		p.expect(7, "node 1 ", "exited with status 7")
		expectGone(t, p.await(0, `pid (\d+) `))
	})
}

func TestLauncherSaysWhichNodesItStopped(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		for _, c := range []struct {
			signal syscall.Signal
			status int
			want   string
		}{
			{syscall.SIGUSR1, 7, "exited with status 7; stopped node 0\n"},
			{syscall.SIGKILL, 137, "; stopped node 0, which -survive would leave running\n"},
		} {
			p := run("sh", "-c", `trap 'exit 7' USR1; sleep 100 & echo "node $TROUPE_NODE is $$ ."; wait`).start()
			p.await(2, "(node)")
			kill(t, p.await(1, `node 1 is (\d+) `)[0], c.signal)
			p.expect(c.status, c.want)
		}
	})
}

func TestChildrenOfAFinishedNodeAreEnded(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		p := withEndlessInput(run("sh", "-c", `trap '' TERM; sleep 100 & echo "pid $! ."`))
		p.expect(0)
		expectGone(t, p.await(2, `pid (\d+) `))
	})
}

func TestSignalToTheLauncherLeavesNoProcess(t *testing.T) {
	for sig, status := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143, syscall.SIGKILL: -1} {
		t.Run(sig.String(), func(t *testing.T) {
			bothWays(t, func(t *testing.T, run func(...string) *process) {
				p := withEndlessInput(run("sh", "-c", stubborn)).start()
				pids := p.await(4, `pid (\d+) `)
				p.signal(sig)
				p.expect(status)
				expectGone(t, pids)
			})
		})
	}
}

func TestSignalDuringStartUpLeavesNoProcess(t *testing.T) {
	t.Parallel()
	for i, sig := range slices.Repeat([]syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL}, 3) {
		// Every descendant inherits the pipe, so it ends only when all have.
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		p := troupe(t, "run", "-nodes", "20", "sh", "-c", "echo >&3; sleep 100; :")
		p.cmd.ExtraFiles = []*os.File{w}
		p.start()
		w.Close()
		if _, err := io.ReadFull(r, make([]byte, i/3*2)); err != nil { // after 0, 2 and 4 nodes
			t.Fatal(err)
		}
		p.signal(sig)
		_ = r.SetReadDeadline(time.Now().Add(patience))
		if _, err := io.ReadAll(r); err != nil {
			t.Errorf("%v: a process was left: %v", sig, err)
		}
		r.Close()
	}
}

func TestNodesMayCleanUpAfterASignal(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		p := withEndlessInput(run("sh", "-c", `trap 'echo bye; exit' TERM; { echo hi; exec sleep 100; } & wait`)).start()
		p.await(2, "(hi)")
		p.signal(syscall.SIGTERM)
		expectLines(t, p.expect(143, "stopped the job"), "hi", "hi", "bye", "bye")
	})
}

func TestSurviveKeepsTheOtherNodes(t *testing.T) {
	t.Parallel()
	p := troupe(t, "run", "-survive", "-nodes", "2", "sh", "-c", `[ $TROUPE_NODE = 1 ] && kill -9 $$; sleep 1.5; echo done`)
	expectLines(t, p.expect(0, "node 1 (pid", "signal 9", "the job has ended without node 1, which failed"), "done")
}

func TestSurviveNamesEachFailedNodeOnce(t *testing.T) {
	t.Parallel()
	p := troupe(t, "run", "-survive", "-nodes", "3", "sh", "-c", "exit 3")
	p.expect(3, "node 0 ", "node 1 ", "node 2 ", "status 3\ntroupe: every node has failed\n")
	if strings.Count(p.stderr.String(), "exited with") != 3 {
		t.Errorf("printed\n%s", &p.stderr)
	}
}

func TestAMisspeltVariableGetsOneWarning(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		args    []string
		status  int
		unknown string
	}{
		{[]string{"why"}, 1, "TROUPE_NAMESPCE"},
		{[]string{"serve", "-listen", "4222"}, 1, "TROUPE_NAMESPCE"},
		{[]string{"run", "-nodes", "2", "-env", "TROUPE_RANK=1", "-env", "TROUPE_NAMESPACE=mine", self, "alone"}, 0, `"TROUPE_NAMESPCE TROUPE_RANK"`},
	} {
		p := command(t, []string{"TROUPE_NAMESPCE=x"}, append([]string{"troupe"}, c.args...)...)
		if p.expect(c.status, "unknown="+c.unknown+" "); strings.Count(p.stderr.String(), "unknown=") != 1 {
			t.Errorf("%q printed\n%s", c.args, &p.stderr)
		}
	}
}

func TestMistakesAreExplained(t *testing.T) {
	t.Parallel()
	hosts, ranks := writeFile(t, "a slots=1 max_slots=2\n"), writeFile(t, "rank 0=a\n")
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"rum", 2, `no command "rum"`},
		{"run", 2, "name a program"},
		{"run -node 2 true", 2, "-node"},
		{"run -nodes 0 true", 2, "-nodes is 0"},
		{"run -nodes 100000 true", 2, "-ranks"},
		{"run -ranks -1 true", 2, "-ranks is -1"},
		{"run -env NO_SUCH_VARIABLE true", 2, "not set here"},
		{"run -restarts -1 true", 2, "-restarts is -1"},
		{"run -grace -1s true", 2, "-grace is -1s"},
		{"run -direct false true", 2, "write -direct=false"},
		{"run -slurm true", 2, "sbatch or salloc"},
		{"run -slurm -hosts a true", 2, "neither -hosts"},
		{"run -file no-such-file true", 1, "no-such-file"},
		{"run -file . true", 1, "not a plain file"},
		{"run -ship -hosts a main.go", 126, "go build"},
		{"run -hosts n[2-1] true", 2, "runs backwards"},
		{"run -hosts a,-b true", 2, "not a host name"},
		{"run -hosts a -nodes 2 true", 2, "repeat it"},
		{"run -ranks 3 -hostfile " + hosts + " true", 1, "max_slots of 2"},
		{"run -ranks 3 -rankfile " + ranks + " true", 2, "places 1"},
		{"run -rankfile " + hosts + " true", 1, hosts + ":1: unexpected"},
		{"run ./no-such-program", 127, "no-such-program"},
		{"run " + hosts, 126, "permission denied"},
		{"run .", 126, "go build"},
		{"run main.go", 126, "go build"},
		{"run -np -1 true", 2, "-ranks is -1"},
		{"serve -listen 4222", 1, "not host:port"},
	} {
		troupe(t, strings.Fields(c.args)...).expect(c.status, c.want)
	}
}

func TestVersionHelpAndCompletion(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"version":                     "nats-server 2.",
		"run -help":                   "-rankfile",
		"completion bash":             "complete",
		"--generate-shell-completion": "serve",
	} {
		if got := troupe(t, strings.Fields(args)...).expect(0); !strings.Contains(got, want) {
			t.Errorf("troupe %s printed no %q:\n%s", args, want, got)
		}
	}
}
