//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func init() {
	// barriers runs until every node has had SIGUSR1.
	programs["barriers"] = func([]string) error {
		usr1 := make(chan os.Signal, 1)
		signal.Notify(usr1, syscall.SIGUSR1)
		return embedded.Run(context.Background(), 2, func(ctx context.Context, world *topology.Comm) error {
			for step := 0; ; step++ {
				if told, err := collectives.AllReduce(ctx, world, len(usr1), collectives.Min); err != nil || told == 1 {
					return err
				}
				if step == 0 {
					fmt.Printf("pid %d .\n", os.Getpid())
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	programs["exit0"] = func([]string) error {
		return embedded.Run(context.Background(), 2, func(ctx context.Context, world *topology.Comm) error {
			if err := collectives.Barrier(ctx, world); err != nil {
				return err
			}
			if world.Rank() == 1 {
				os.Exit(0)
			}
			return collectives.Barrier(ctx, world)
		})
	}
	// outlive ends well once the test has done away with the node whose pid it prints.
	programs["outlive"] = func([]string) error {
		return embedded.Run(context.Background(), 3, func(ctx context.Context, world *topology.Comm) error {
			_, err := topology.Recover(ctx, world, func(ctx context.Context, c *topology.Comm) error {
				if err := collectives.Barrier(ctx, c); err != nil {
					return err
				}
				if c.Rank() == 2 {
					if err := awaitProfile(ctx); err != nil {
						return err
					}
					fmt.Printf("pid %d .\n", os.Getpid())
					<-ctx.Done()
				}
				return collectives.Barrier(ctx, c)
			})
			return err
		}, topology.Survive())
	}
	programs["shrink"] = func([]string) error {
		return embedded.Run(context.Background(), 3, func(ctx context.Context, world *topology.Comm) error {
			began := time.Now()
			if world.Rank() == 1 {
				for _, other := range []int{0, 2} {
					if _, _, err := topology.Recv[int](ctx, world, other, 0); err != nil {
						return err
					}
				}
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
			if err := topology.Send(ctx, world, 1, 0, 0); err != nil {
				return err
			}
			_, _, lost := topology.Recv[int](ctx, world, 1, 0)
			rest, err := world.Shrink(ctx)
			if err == nil {
				fmt.Printf("%d are left after %v: %v\n", rest.Size(), time.Since(began), lost)
			}
			return err
		}, topology.Survive())
	}
}

// never is a DeadAfter that no test waits for.
const never = "TROUPE_DEAD_AFTER=1h"

func isStopped(pid string) bool {
	state, err := exec.Command("ps", "-o", "state=", "-p", pid).Output()
	return err == nil && bytes.HasPrefix(bytes.TrimSpace(state), []byte("T"))
}

// asJob gives the process a group of its own, as a shell with job control does.
func (p *process) asJob() *process {
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return p
}

func TestJobPausesAndGoesOn(t *testing.T) {
	needTools(t, "ps")
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		// The shell stays between the launcher and the program, as a wrapper script would.
		p := withEndlessInput(run("-env", "TROUPE_DEAD_AFTER=2s", "sh", "-c", `trap : USR1; "$0" barriers; exit $?`, self)).asJob().start()
		pids := p.await(2, `pid (\d+) `)
		p.signal(syscall.SIGTSTP)
		all := append(slices.Clone(pids), fmt.Sprint(p.cmd.Process.Pid))
		if !eventually(func() bool { return !slices.ContainsFunc(all, func(pid string) bool { return !isStopped(pid) }) }) {
			t.Fatalf("not all of %v have stopped", all)
		}
		// In full, for longer than a node that was running would bear, and than the server's pings allow.
		time.Sleep(time.Duration(testkit.Full(3, 14)) * time.Second)
		p.signal(syscall.SIGCONT)
		for _, pid := range pids {
			kill(t, pid, syscall.SIGUSR1)
		}
		p.expect(0)
	})
}

func TestKillingAPausedLauncherLeavesNoProcess(t *testing.T) {
	needTools(t, "ps")
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		p := run("-grace", "0s", "sh", "-c", `sleep 100 & echo "pid $! ."; wait`).asJob().start()
		pids := p.await(2, `pid (\d+) `)
		p.signal(syscall.SIGTSTP)
		if !eventually(func() bool { return isStopped(fmt.Sprint(p.cmd.Process.Pid)) }) {
			t.Fatal("the launcher has not stopped")
		}
		p.signal(syscall.SIGKILL)
		expectGone(t, pids)
	})
}

func TestUserSignalsReachEveryNodeAndNoChild(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		const node = `trap 'echo one' USR1 ALRM XCPU; trap 'kill -0 $! && echo two; exit 0' USR2; sleep 100 & echo hi; while kill -0 $!; do wait; done`
		p := withEndlessInput(run("sh", "-c", node)).start()
		p.await(2, "(hi)")
		for i, sig := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGALRM, syscall.SIGXCPU} {
			p.signal(sig)
			p.await(2*(i+1), "(one)")
		}
		p.signal(syscall.SIGUSR2)
		expectLines(t, p.expect(0), append(slices.Repeat([]string{"one"}, 6), "hi", "hi", "two", "two")...)
	})
}

func TestNodesGetTheSignalThatTheLauncherDid(t *testing.T) {
	for sig, name := range map[syscall.Signal]string{syscall.SIGINT: "INT", syscall.SIGQUIT: "QUIT"} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, run func(...string) *process) {
				p := run("-grace", "1h", "sh", "-c", `trap 'echo got; kill $!; exit' `+name+`; { echo hi; exec sleep 100; } & wait`).start()
				p.await(2, "(hi)")
				p.signal(sig)
				expectLines(t, p.expect(128+int(sig)), "hi", "hi", "got", "got")
			})
		})
	}
}

func TestGraceIsTheTimeToSave(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		slow := run("-grace", "1h", "sh", "-c", `trap 'sleep 4; echo saved; exit' TERM; { echo hi; exec sleep 100; } & wait`).start()
		endless := run("-grace", "10ms", "sh", "-c", stubborn).start()
		slow.await(2, "(hi)")
		slow.signal(syscall.SIGTERM)
		pids := endless.await(4, `pid (\d+) `)
		endless.signal(syscall.SIGTERM)
		endless.expect(143)
		if said := endless.stderr.String(); !strings.Contains(said, "killing nodes 0-1, still running 10ms after") {
			t.Errorf("the launcher does not say whom it has killed:\n%s", said)
		}
		expectGone(t, pids)
		expectLines(t, slow.expect(143), "hi", "hi", "saved", "saved")
	})
}

func TestWrappedProgramMaySaveThoughAskedTwice(t *testing.T) {
	t.Parallel()
	const program = `trap 'trap "" TERM; sleep 1; echo saved; exit' TERM HUP; { echo hi; exec sleep 100; } & wait`
	p := troupe(t, "run", "-grace", "1h", "sh", "-c", `sh -c "$0"; :`, program).start()
	p.await(1, "(hi)")
	p.signal(syscall.SIGTERM)
	p.signal(syscall.SIGHUP)
	_ = p.wait() // its status is that of either signal
	expectLines(t, p.stdout.String(), "hi", "saved")
}

// slowSaver takes a folder. It makes the file upN there, and half a second after SIGTERM savedN. That may come twice.
// In scripts like this it is the child that reports, since until it has dropped its parent's traps it loses signals.
const slowSaver = `trap 'trap "" TERM; sleep 0.5; : >"$0/saved$TROUPE_NODE"; exit' TERM; { : >"$0/up$TROUPE_NODE"; exec sleep 100; } & wait`

func bothHave(dir, name string) bool {
	files, _ := filepath.Glob(filepath.Join(dir, name+"?"))
	return len(files) == 2
}

func TestNodeWhoseStartIsNotYetKnownIsStoppedToo(t *testing.T) {
	t.Parallel()
	needTools(t, "ps", "setsid", "timeout")
	dir := t.TempDir()
	// The answer with node 0's process id is held back until node 1 has saved.
	substitute := writeFile(t, `for last; do :; done; case "$*" in *beta*) exec sh -c "$last";; esac
		sh -c "$last" | { read -r a; echo "$a"; read -r a; until [ -e `+dir+`/saved1 ]; do sleep 0.02; done; echo "$a"; cat; }`)
	p := troupe(t, "run", "-ssh", "sh "+substitute, "-hosts", "alpha,beta", "-grace", "1h", "timeout", "100", "sh", "-c", slowSaver, dir).start()
	if !eventually(func() bool { return bothHave(dir, "up") }) {
		t.Fatalf("the nodes have not started: %s", &p.stderr)
	}
	p.signal(syscall.SIGTERM)
	if p.expect(143); !bothHave(dir, "saved") {
		t.Errorf("not both nodes have saved: %s", &p.stderr)
	}
}

func TestWrapperDoesNotShortenTheGrace(t *testing.T) {
	for name, wrapper := range map[string][]string{
		"script":  {"sh", "-c", `"$@" >/dev/null 2>&1; :`, "sh"},
		"timeout": {"timeout", "100"}, // which moves to a process group of its own
	} {
		t.Run(name, func(t *testing.T) {
			needTools(t, "ps", wrapper[0])
			bothWays(t, func(t *testing.T, run func(...string) *process) {
				dir := t.TempDir()
				// With input, node 0 on another host is controlled by a second login.
				p := withEndlessInput(run(slices.Concat([]string{"-grace", "1h"}, wrapper, []string{"sh", "-c", slowSaver, dir})...)).start()
				if !eventually(func() bool { return bothHave(dir, "up") }) {
					t.Fatalf("the nodes have not started: %s", &p.stderr)
				}
				p.signal(syscall.SIGTERM)
				if p.expect(143); !bothHave(dir, "saved") {
					t.Errorf("not both nodes have saved: %s", &p.stderr)
				}
			})
		})
	}
}

// The shell that keeps a shipped copy fresh is in the node's group, and ignores SIGINT.
func TestGraceEndsWithTheProgram(t *testing.T) {
	t.Parallel()
	script := writeFile(t, "#!/bin/sh\necho hi; exec sleep 100\n")
	if err := os.Chmod(script, 0o700); err != nil {
		t.Fatal(err)
	}
	p := overSSH(t, "-hosts", "alpha", "-grace", "1h", "-ship", "-env", "store=mine", script).start()
	p.await(1, "(hi)")
	p.signal(syscall.SIGINT)
	p.expect(130)
}

func TestWrappedProgramIsKilledAfterTheGrace(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		p := run("-grace", "200ms", "sh", "-c", `sh -c "$0"; :`, stubborn).start()
		pids := p.await(4, `pid (\d+) `)
		p.signal(syscall.SIGTERM)
		p.expect(143)
		expectGone(t, pids)
	})
}

func TestProgramInAGroupOfItsOwnPausesAndEndsWithTheLauncher(t *testing.T) {
	t.Parallel()
	needTools(t, "ps", "timeout", "setsid")
	p := overSSH(t, "-hosts", "alpha", "timeout", "100", "sh", "-c", `echo "pid $$ ."; exec sleep 100`).asJob().start()
	pids := p.await(1, `pid (\d+) `)
	p.signal(syscall.SIGTSTP)
	if !eventually(func() bool { return isStopped(pids[0]) }) {
		t.Error("the program has not stopped")
	}
	p.signal(syscall.SIGKILL)
	expectGone(t, pids)
}

func TestFullBufferIsNoPrompt(t *testing.T) {
	t.Parallel()
	const node = `if [ $TROUPE_NODE = 0 ]; then printf %0600d 0; sleep 1; echo; else sleep 0.5; echo other; fi`
	p := withEndlessInput(troupe(t, "run", "-nodes", "2", "sh", "-c", node))
	expectLines(t, p.expect(0), strings.Repeat("0", 600), "other")
}

func TestPromptsAndProgressBarsAreShown(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		p := run("-tag", "sh", "-c", `[ $TROUPE_NODE = 1 ] && exit; printf 'How many? '; read n; echo "$n it is"`)
		input, err := p.cmd.StdinPipe()
		if err != nil {
			t.Fatal(err)
		}
		p.start().await(1, `(\[0\] How many\? )$`)
		_, _ = io.WriteString(input, "3\n")
		expectLines(t, p.expect(0), "[0] How many? 3 it is")

		p = run("sh", "-c", `printf '\r%s at 50%%' $TROUPE_NODE; exec sleep 100`).start()
		p.await(2, `(at 50%)`)
		p.signal(syscall.SIGTERM)
		expectLines(t, p.expect(143), "\r0 at 50%", "\r1 at 50%")
	})
}

func TestOneNodesOutputIsUnchanged(t *testing.T) {
	t.Parallel()
	for _, p := range []*process{troupe(t, "run", "printf", `\001\n\r\002`), overSSH(t, "-hosts", "alpha", "printf", `\001\n\r\002`)} {
		if got := p.expect(0); got != "\x01\n\r\x02" {
			t.Errorf("got %q", got)
		}
	}
}

func TestThisHostNeedsNoSSH(t *testing.T) {
	t.Parallel()
	own, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	for _, flags := range [][]string{
		{"-hostfile", writeFile(t, "localhost slots=2\n")},
		{"-rankfile", writeFile(t, "rank 0=localhost\nrank 1=LOCALHOST\n")},
		{"-hosts", own + ":2", "-ship"},
	} {
		p := command(t, []string{"PATH="}, slices.Concat([]string{"troupe", "run"}, flags, []string{self, "sum"})...)
		expectLines(t, p.expect(0), sums("00")...)
	}
}

func TestSurvivorsAreToldAtOnce(t *testing.T) {
	t.Parallel()
	for _, p := range []*process{
		troupe(t, "run", "-survive", "-env", never, "-nodes", "3", self, "shrink"),
		overSSH(t, "-survive", "-env", never, "-hosts", "n[1-3]", self, "shrink"),
		command(t, []string{serverURL(t), "TROUPE_NAMESPACE=my space"}, "troupe", "run", "-survive", "-env", never, "-nodes", "3", self, "shrink"),
	} {
		out := p.expect(0, "without node 1")
		if t.Log(out); len(regexp.MustCompile(`2 are left .*troupe run says that node 1 .*signal 9`).FindAllString(out, -1)) != 2 {
			t.Errorf("printed %s", out)
		}
	}
}

func TestNodesNeedNoMoreSubscriptionsThanTheDocsSay(t *testing.T) {
	t.Parallel()
	s := natstest.Server(t, natstest.Config(t, "max_subscriptions: 6"), natstest.JetStream(t))
	p := command(t, []string{"NATS_URL=" + s.ClientURL(), never},
		"troupe", "run", "-survive", "-direct", "-trace", filepath.Join(t.TempDir(), "trace"), "-nodes", "3", self, "shrink")
	if out := p.expect(0); strings.Count(out, "2 are left") != 2 || strings.Contains(p.stderr.String(), "subscriptions") {
		t.Errorf("printed %s%s", out, &p.stderr)
	}
}

func TestNodeThatExitsInMidJobIsNamed(t *testing.T) {
	t.Parallel()
	for _, p := range []*process{
		troupe(t, "run", "-env", never, "-nodes", "2", self, "exit0"),
		troupe(t, "run", "-env", never, "-nodes", "2", "-embed", self, "exit0"),
		overSSH(t, "-env", never, "-hosts", "alpha,beta", self, "exit0"),
	} {
		p.expect(1, "says that node 1 exited with status 0", "troupe: node 1 exited with status 0 in the middle of the job")
	}
	p := troupe(t, "run", "-nodes", "2", "-ranks", "2", "sh", "-c", `"$0" sum; [ $TROUPE_NODE = 1 ] || { sleep 1; exit 3; }`, self)
	if p.expect(3, "node 0"); strings.Contains(p.stderr.String(), "node 1 exited") {
		t.Errorf("a node that had finished was blamed: %s", &p.stderr)
	}
}

func TestNodeThatEndsBeforeItJoinsFailsTheJob(t *testing.T) {
	t.Parallel()
	const missed = " before it joined the job"
	run := func(script string, flags ...string) *process {
		return troupe(t, slices.Concat([]string{"run", "-nodes", "2"}, flags, []string{"sh", "-c", script + `; exec "$0" sum`, self})...).start()
	}
	var (
		zero      = run(`[ $TROUPE_NODE = 1 ] && exit 0`)
		embed     = run(`[ $TROUPE_NODE = 1 ] && exit 0`, "-embed")
		killed    = run(`[ $TROUPE_NODE = 0 ] && kill -9 $$`, "-survive", "-ranks", "2")
		second    = run(`"$0" sum; [ $TROUPE_NODE = 1 ] && exit 0`, "-ranks", "2")
		restarted = run(`[ $TROUPE_NODE$TROUPE_ATTEMPT = 11 ] && exit 3`, "-survive", "-restarts", "1", "-ranks", "2")
		// Node 2 is no part of this job, which is slow to start.
		smaller = troupe(t, "run", "-nodes", "3", "-ranks", "2", "sh", "-c",
			`case $TROUPE_NODE in 1) sleep 3.5;; 2) exit 0;; esac; TROUPE_NODES=2 exec "$0" sum`, self).start()
	)
	for _, p := range []*process{zero, embed, second} {
		p.expect(1, "troupe: node 1 exited with status 0"+missed, "stopped node 0\n")
	}
	killed.expect(137, "troupe: node 0 ", missed, "stopped node 1\n")
	expectLines(t, restarted.expect(0, "status 3"+missed, "attempt 2 of 2"), sums("01")...)
	expectLines(t, smaller.expect(0), sums("01")...)
}

func TestFrozenNodeIsNamedOnceTheOthersHaveEnded(t *testing.T) {
	t.Parallel()
	p := troupe(t, "run", "-survive", "-env", "TROUPE_DEAD_AFTER=2s", "-nodes", "3", self, "outlive").start()
	pid := p.await(1, `pid (\d+) `)[0]
	kill(t, pid, syscall.SIGSTOP)
	if !eventually(func() bool { return strings.Contains(p.stderr.String(), "troupe: waiting for node 2,") }) {
		t.Errorf("printed %s", &p.stderr)
	}
	kill(t, pid, syscall.SIGKILL)
	p.expect(0, "without node 2")
}

func TestRestarts(t *testing.T) {
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		p := run("-restarts", "5", "sh", "-c", `echo "$TROUPE_ATTEMPT $TROUPE_NODE $(cat)"; [ $TROUPE_ATTEMPT = 3 ] || exit 7`)
		input, err := os.Open(writeFile(t, "input"))
		if err != nil {
			t.Fatal(err)
		}
		defer input.Close()
		p.cmd.Stdin = input
		if got := sortedLines(p.expect(0, "status 7", "; starting attempt 3 of 6")); !slices.Equal(got[len(got)-2:], []string{"3 0 input", "3 1 "}) {
			t.Errorf("got %q", got)
		}

		p = run("-restarts", "1", "sh", "-c", `exit $TROUPE_ATTEMPT`)
		p.expect(2, "attempt 2 of 2")

		p = run("-restarts", "1", "sh", "-c", `echo hi; exec sleep 100`).start()
		p.await(2, "(hi)")
		p.signal(syscall.SIGTERM)
		expectLines(t, p.expect(143), "hi", "hi")
	})
}

func TestRestartLeavesOutALostHostAndKeepsTheSize(t *testing.T) {
	t.Parallel()
	for hosts, want := range map[string]string{"a,b,c": "000111", "a:1,b:3,c:2": "001111"} {
		dir, flags := t.TempDir(), startSSHD(t)
		// b can no longer be reached once its node has failed.
		flags[1] = "sh " + writeFile(t, fmt.Sprintf(`case " $* " in *" b "*) [ -e %s/gone ] && exit 255;; esac; exec %s "$@"`, dir, flags[1]))
		const node = `out=$(GOMAXPROCS=6 "$0" sum) || exit; [ $TROUPE_ATTEMPT = 1 ] || { echo "$out"; exit; }; [ $TROUPE_NODE != 1 ] || { : >"$1/gone"; exit 9; }`
		p := troupe(t, slices.Concat([]string{"run", "-restarts", "1", "-hosts", hosts}, flags, []string{"sh", "-c", node, self, dir})...)
		expectLines(t, p.expect(0, "b cannot be reached"), sums(want)...)
	}
}

func TestWhatCannotStartIsNotRestarted(t *testing.T) {
	t.Parallel()
	for status, args := range map[int][]string{127: {"-hosts", "alpha", "./none"}, 255: {"-hosts", "alpha,stranger", "true"}} {
		p := overSSH(t, append([]string{"-restarts", "3"}, args...)...)
		if p.expect(status); strings.Contains(p.stderr.String(), "attempt") {
			t.Errorf("printed %s", &p.stderr)
		}
	}
}

func TestSeparateCopiesAreWarnedOf(t *testing.T) {
	t.Parallel()
	for variables, warned := range map[string]bool{
		"SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4": true,
		"SLURM_NTASKS=4 SLURM_PROCID=2":                                        true,
		"OMPI_COMM_WORLD_SIZE=2":                                               true,
		"SLURM_NTASKS=4 SLURM_PROCID=0":                                        false, // a batch script
		"SLURM_NTASKS=4 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1":                false,
		"OMPI_COMM_WORLD_SIZE=2 TROUPE_JOB=job TROUPE_NODES=1":                 false,
	} {
		p := command(t, strings.Fields(variables), "alone")
		if expectLines(t, strings.Replace(p.expect(0), "node \n", "node 0\n", 1), sums("0")...); strings.Contains(p.stderr.String(), "a job of its own") != warned {
			t.Errorf("with %s it printed %q", variables, &p.stderr)
		}
	}
	command(t, []string{"SLURM_STEP_NUM_TASKS=2", "SLURM_PROCID=1"}, "troupe", "run", "true").expect(0, "a job of its own")
}

func TestIndexThatIsClaimedTwiceNamesItsVariable(t *testing.T) {
	t.Parallel()
	for _, p := range byHand(t, "sum", []string{serverURL(t)}, "TROUPE_NODE= SLURM_PROCID=0", "TROUPE_NODE= SLURM_PROCID=0") {
		p.expect(1, "index 0 from SLURM_PROCID")
	}
}
