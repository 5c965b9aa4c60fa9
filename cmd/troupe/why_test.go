//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/topology"
)

// secret is in every message of the programs below, and must be in no output.
const secret = "the-contents-of-a-message"

func hear(ctx context.Context, c *topology.Comm, from, tag int) error {
	_, _, err := topology.Recv[string](ctx, c, from, tag)
	return err
}

func compute(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// Each hang is a job of four ranks: 0 and 1 in one process, 2 and 3 in another.
var hangs = map[string]struct {
	body func(ctx context.Context, world *topology.Comm, rank int) error
	want []string // lines of why; see lines
}{
	"receive cycle": {
		func(ctx context.Context, world *topology.Comm, rank int) error {
			return hear(ctx, world, (rank+1)%4, 1)
		},
		[]string{
			"ranks 0-3 have waited TIME in recv on world (LINE) for ranks 0-3; for example, rank 0 waits in recv from rank 1, tag 1",
			"cycle: rank 0 waits for rank 1, which waits for rank 2, which waits for rank 3, which waits for rank 0",
		},
	},
	"wrong tag": {
		func(ctx context.Context, world *topology.Comm, rank int) (err error) {
			switch rank {
			case 0:
				err = topology.Send(ctx, world, 3, 8, secret)
			case 3:
				err = hear(ctx, world, 0, 7)
			}
			_, reduceErr := collectives.AllReduce(ctx, world, 1, collectives.Sum)
			return errors.Join(err, reduceErr)
		},
		[]string{
			"ranks 0-2 have waited TIME in allreduce on world (LINE) for rank 3",
			"rank 3 waits in recv from rank 0, tag 7 (LINE); its mailbox holds 1 message from rank 0, with tag 8",
			"cycle: rank 0 waits for rank 3, which waits for rank 0",
		},
	},
	"skipped collective": {
		func(ctx context.Context, world *topology.Comm, rank int) error {
			reversed, err := world.Split(ctx, 0, -rank)
			if err == nil && rank != 1 {
				err = collectives.Barrier(ctx, reversed)
			}
			return errors.Join(err, hear(ctx, reversed, 0, topology.AnyTag))
		},
		[]string{
			"ranks 0, 2-3 have waited TIME in barrier on world/split1 (LINE) for rank 1",
			"rank 1 waits in recv from rank 0, any tag on world/split1 (LINE) for rank 3",
			"cycle: rank 1 waits for rank 3, which waits for rank 1",
		},
	},
	"slow rank": {
		func(ctx context.Context, world *topology.Comm, rank int) error {
			if rank == 2 {
				return compute(ctx)
			}
			return collectives.Barrier(ctx, world)
		},
		[]string{
			"ranks 0-1, 3 have waited TIME in barrier on world (LINE) for rank 2",
			"straggler: rank 2 waits for no rank, and is still running on node NODE (LINE)",
		},
	},
	"failed job": {
		func(ctx context.Context, world *topology.Comm, rank int) error {
			err := collectives.Barrier(ctx, world)
			switch rank {
			case 0:
				time.Sleep(2 * patience)
			case 3:
				return errors.New("no input\n" + secret)
			}
			return err
		},
		[]string{
			"error: rank 3 on NODE: no input",
			"failed: the job has failed, and waits for its ranks to return",
			"straggler: rank 0 waits for no rank, and is still running on node NODE (LINE)",
		},
	},
	"full mailbox": {
		func(ctx context.Context, world *topology.Comm, rank int) (err error) {
			for rank == 0 && err == nil {
				err = topology.Send(ctx, world, 2, 5, strings.Repeat(secret, 1<<16))
			}
			if rank == 2 {
				return hear(ctx, world, 3, 5)
			}
			return errors.Join(err, compute(ctx))
		},
		[]string{
			"rank 0 has waited TIME in send to rank 2, tag 5 (LINE); that rank's mailbox is full, and so is the sender's share of it, 16 MiB of 64 MiB: receive sooner, or raise natsbus.Config.MailboxBytes or TROUPE_MAILBOX_BYTES",
			"rank 2 waits in recv from rank 3, tag 5 (LINE); its mailbox holds 41 messages, the oldest from rank 0, with tag 5",
			"straggler: rank 3 waits for no rank, and is still running on node NODE (LINE)",
			"rank 1 is running",
		},
	},
	"unreleased lock": {
		func(ctx context.Context, world *topology.Comm, rank int) error {
			w, err := window.New(ctx, world, make([]int, 1))
			if err == nil && rank == 3 {
				err = w.Lock(ctx, 0, window.Exclusive)
			}
			if err = errors.Join(err, collectives.Barrier(ctx, world)); err == nil && rank == 1 {
				err = w.Lock(ctx, 0, window.Shared)
			}
			return errors.Join(err, collectives.Barrier(ctx, world))
		},
		[]string{
			"ranks 0, 2-3 have waited TIME in barrier on world (LINE) for rank 1",
			"rank 1 waits in lock of rank 0 on world/window1 (LINE) for rank 3; rank 3 holds it",
			"cycle: rank 1 waits for rank 3, which waits for rank 1",
		},
	},
	"stopped process": {
		func(ctx context.Context, world *topology.Comm, rank int) error {
			switch rank {
			case 2:
				// Rank 3 is stopped too, and must have begun by then.
				if err := errors.Join(hear(ctx, world, 0, 0), hear(ctx, world, 3, 0)); err != nil {
					return err
				}
				return errors.Join(syscall.Kill(os.Getpid(), syscall.SIGSTOP), compute(ctx))
			case 0, 3:
				_ = topology.Send(ctx, world, 2, 0, secret) // the barrier fails too
			}
			return collectives.Barrier(ctx, world)
		},
		[]string{
			"ranks 0-1 have waited TIME in barrier on world (LINE) for ranks 2-3",
			"silent: node NODE, with ranks 2-3, does not answer; it is stopped, cut off or dead",
		},
	},
}

func init() {
	programs["hang"] = func(args []string) error {
		return embedded.Run(context.Background(), 4, func(ctx context.Context, world *topology.Comm) error {
			fmt.Println("began")
			return hangs[args[0]].body(ctx, world, world.Rank())
		})
	}
	programs["survivors"] = func([]string) error {
		return embedded.Run(context.Background(), 4, func(ctx context.Context, world *topology.Comm) error {
			fmt.Printf("rank %d has pid %d.\n", world.Rank(), os.Getpid())
			if world.Rank() == 1 {
				return errors.New("no input\n" + secret)
			}
			return compute(ctx)
		}, topology.Survive())
	}
}

// A scene is a job under "troupe run", and what another of the user's terminals has in common with it.
type scene struct {
	*process
	env []string
}

func startHang(t *testing.T, name, job string, flags ...string) scene {
	t.Helper()
	env := []string{"XDG_RUNTIME_DIR=" + t.TempDir(), "TROUPE_DEAD_AFTER=5m"}
	args := append(append([]string{"troupe", "run", "-nodes", "2", "-job", job}, flags...), self, "hang", name)
	s := scene{command(t, env, args...).start(), env}
	s.await(4, "(began)")
	return s
}

func (s scene) troupe(args ...string) *process {
	return command(s.t, s.env, append([]string{"troupe"}, args...)...)
}

// lines matches exactly these lines, in which TIME, LINE and NODE stand for any such, and a run of
// spaces for any run.
func lines(want ...string) *regexp.Regexp {
	pattern := strings.NewReplacer("TIME", `[0-9m]+s`, "LINE", `why_test\.go:\d+`, "NODE", `\S+`, " ", " +").
		Replace(regexp.QuoteMeta(strings.Join(want, "\n")))
	return regexp.MustCompile("^" + strings.ReplaceAll(pattern, "\n", "\n *") + "\n$")
}

// settles repeats a command until the job has come to the state that it should then show.
func (s scene) settles(want *regexp.Regexp, args ...string) string {
	s.t.Helper()
	for deadline := time.Now().Add(patience / 2); ; {
		p := s.troupe(args...).start()
		err, got := p.wait(), p.stdout.String()
		if strings.Contains(got, secret) {
			s.t.Fatalf("%q shows a message:\n%.2000s", args, got)
		}
		if err == nil && want.MatchString(got) {
			return got
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%q printed\n%s%swant\n%s\nthe job said\n%s", args, got, &p.stderr, want, &s.stderr)
		}
	}
}

func TestWhyExplains(t *testing.T) {
	t.Parallel()
	for name, hang := range hangs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startHang(t, name, "solve")
			s.settles(lines(append([]string{"job solve, 4 ranks on 2 nodes"}, hang.want...)...), "why")
		})
	}
}

func TestWhyNamesTheRanksThatAJobHasOutlived(t *testing.T) {
	t.Parallel()
	env := []string{"XDG_RUNTIME_DIR=" + t.TempDir()}
	s := scene{command(t, env, "troupe", "run", "-survive", "-nodes", "2", "-job", "solve", self, "survivors").start(), env}
	const title = "job solve, 4 ranks on 2 nodes"
	s.settles(lines(title, "failed: rank 1 has failed on node NODE: no input", "nothing is stuck: ranks 0, 2-3 are running"), "why")
	s.settles(regexp.MustCompile(`"kind": "failed",\s*"text": .*\s*"ranks": \[\s*1\s*\]`), "why", "-json")
	kill(t, s.await(1, `rank 3 has pid (\d+)\.`)[0], syscall.SIGKILL)
	s.settles(regexp.MustCompile(`ranks 1-3 have failed on nodes \S+, \S+; rank 1: no input; rank 2: .*lost.*\n *nothing is stuck: rank 0 is running`), "why")
}

func TestPsAndJSON(t *testing.T) {
	t.Parallel()
	s := startHang(t, "wrong tag", "solve", "-direct=false")
	s.settles(lines(
		"job solve, 4 ranks on 2 nodes: 3 collective, 1 recv",
		"RANK NODE STATE MAILBOX RESTARTS WAITED IN",
		"0 NODE collective 0 0 TIME allreduce on world (LINE)",
		"1 NODE collective 0 0 TIME allreduce on world (LINE)",
		"2 NODE collective 0 0 TIME allreduce on world (LINE)",
		"3 NODE recv 1 0 TIME recv from rank 0, tag 7 (LINE)",
	), "ps", "solve")
	s.settles(lines(
		"NODE STATE HOST PID UP RANKS ACTORS", "NODE up NODE NODE TIME 2 0", "NODE up NODE NODE TIME 2 0", "",
		"NAME KIND RANKS NODES MAILBOX RESTARTS STATES", "solve job 4 2 1 0 3 collective, 1 recv", "",
		"JOB COMMUNICATOR SIZE MAILBOX MEMBERS", "solve world 4 1 ranks 0-3", "",
		"FROM TO PATH WHY NOT DIRECT", "NODE NODE nats direct links are off on this node", "NODE NODE nats direct links are off on this node",
	), "ps")

	var listed struct {
		Jobs []struct {
			Ranks   []struct{ State string }
			Traffic []struct{ From, To, Messages int }
		}
	}
	text := s.settles(regexp.MustCompile(`"recv"`), "ps", "solve", "-json")
	if err := json.Unmarshal([]byte(text), &listed); err != nil || fmt.Sprint(listed.Jobs[0].Ranks[3], listed.Jobs[0].Traffic) != "{recv} [{0 3 1}]" {
		t.Errorf("ps -json: %v\n%s", err, text)
	}
	var explained struct {
		Groups []struct {
			Findings []struct {
				Kind       string
				Ranks, For []int
			}
		}
	}
	text = s.settles(regexp.MustCompile(`"cycle"`), "why", "-json")
	if err := json.Unmarshal([]byte(text), &explained); err != nil ||
		fmt.Sprint(explained.Groups[0].Findings) != "[{wait [0 1 2] [3]} {wait [3] [0]} {cycle [0 3] []}]" {
		t.Errorf("why -json: %v\n%s", err, text)
	}
	s.troupe("why", "other", "-timeout", "10s").expect(1, `no job or pool is named "other"; running: "solve"`)
}

// The error may quote a message.
func TestOnlyWhyHasAJobsError(t *testing.T) {
	t.Parallel()
	s := startHang(t, "failed job", "solve")
	s.settles(regexp.MustCompile(`"error": *"rank 3 on \S+: no input"`), "why", "-json")
	if text := s.settles(regexp.MustCompile(`"state": *"failed"`), "ps", "solve", "-json"); strings.Contains(text, "no input") {
		t.Errorf("ps -json printed\n%s", text)
	}
}

func TestPsShowsASilentNodeAndTheRest(t *testing.T) {
	t.Parallel()
	s := startHang(t, "stopped process", "solve")
	s.settles(regexp.MustCompile(`(?s)( up .* silent | silent .* up ).*solve +job +4 +2 +0 +0 +2 collective, 2 silent`), "ps")
}

func TestToolsFollowARunIntoItsNamespace(t *testing.T) {
	t.Parallel()
	s := startHang(t, "receive cycle", "solve", "-env", "TROUPE_NAMESPACE=mine")
	s.settles(regexp.MustCompile("cycle: "), "why")
	s.troupe("why", "-namespace", "other", "-timeout", "50ms").expect(1, `no node answered in namespace "other"`)
}

func TestToolsSayWhatIsMissing(t *testing.T) {
	t.Parallel()
	troupe(t, "why").expect(1, "no server to ask", "may have ended", "TROUPE_LISTEN")
	troupe(t, "ps", "a", "b").expect(2, "one name")
	troupe(t, "trace", "-for", "0s").expect(2, "-for")
	troupe(t, "trace", "-out", "/no/such/folder/trace.json").expect(2, "-out")
	troupe(t, "trace", "-out", t.TempDir()).expect(2, "name a file")
	if help := command(t, []string{"NATS_TOKEN=" + secret}, "troupe", "ps", "-help").expect(0); strings.Contains(help, secret) {
		t.Errorf("the help shows the token:\n%s", help)
	}

	first := startHang(t, "slow rank", "first")
	second := command(t, first.env, "troupe", "run", "-job", "second", self, "hang", "receive cycle").start()
	second.await(4, "(began)")
	first.troupe("why").expect(1, "2 jobs are running", `"first"`, `"second"`)
	first.settles(regexp.MustCompile("cycle: "), "why", "second")
	second.signal(syscall.SIGKILL)
	_ = second.wait()
	first.settles(regexp.MustCompile("straggler: "), "why")
}
