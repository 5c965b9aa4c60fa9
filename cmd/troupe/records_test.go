//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/debug/profile"
	"github.com/troupe/troupe/internal/deploy/natsserver"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/topology"
)

// The profile's own tests plant causes on the fake clock, and want exact results. Here real processes
// do nothing but what is planted, so that a busy machine can only add to its share, and the balanced
// ones sleep for far longer than it delays them.
func init() {
	programs["planted"] = func(args []string) error {
		if args[0] == "link" && (os.Getenv("TROUPE_NODES") == "1" || os.Getenv("TROUPE_NODE") == "2") {
			if err := slowWayToNATS(20 * time.Millisecond); err != nil {
				return err
			}
		}
		size := 8
		if args[0] == "huge" {
			size = 64 << 20
		}
		buffers := map[int][]byte{1: make([]byte, 2*size), 4: make([]byte, 2*size)}
		return embedded.Run(context.Background(), 6, func(ctx context.Context, world *topology.Comm) error {
			rank := world.Rank()
			switch args[0] {
			case "rank":
				return reduceAfter(ctx, world, []int{0, 0, 0, 0, 10, 0}[rank])
			case "balanced":
				return reduceAfter(ctx, world, 30)
			case "uneven":
				return reduceAfter(ctx, world, []int{0, 10, 0, 10, 15, 10}[rank])
			case "tiny":
				return volley(ctx, world, 1000, buffers, 200*time.Millisecond)
			case "huge":
				return volley(ctx, world, 1, buffers, 0)
			default:
				return volley(ctx, world, 10, buffers, 0)
			}
		})
	}
	programs["dies"] = func([]string) error {
		return embedded.Run(context.Background(), 3, func(ctx context.Context, world *topology.Comm) error {
			if err := collectives.Barrier(ctx, world); err != nil {
				return err
			}
			if world.Rank() == 0 {
				os.Exit(7)
			}
			return collectives.Barrier(ctx, world)
		})
	}
	programs["stuck"] = func([]string) error { // it says when the launcher has been told of its barrier
		return embedded.Run(context.Background(), 1, func(ctx context.Context, world *topology.Comm) error {
			_, err := actor.SystemOf(ctx).Bus().Conn().Subscribe("troupe.inspect.*", func(m *nats.Msg) {
				if bytes.Contains(m.Data, []byte("barrier")) {
					fmt.Println("delivered")
				}
			})
			if err = errors.Join(err, collectives.Barrier(ctx, world)); err == nil {
				_, err = world.Probe(ctx, 0, 0)
			}
			return err
		})
	}
}

// awaitProfile returns when the server has a profile of this node's barrier, if the launcher wants one.
func awaitProfile(ctx context.Context) error {
	if os.Getenv(inspect.RunVariable) == "" {
		return nil
	}
	bus := actor.SystemOf(ctx).Bus()
	deliveries, err := bus.Conn().SubscribeSync("troupe.inspect.*")
	for own := wire.AppendString(nil, bus.Self().Name); err == nil; {
		var m *nats.Msg
		if m, err = deliveries.NextMsgWithContext(ctx); err == nil && bytes.HasPrefix(m.Data, own) && bytes.Contains(m.Data, []byte("barrier")) {
			return deliveries.Unsubscribe()
		}
	}
	return err
}

// here prints its caller's line, the first time, and returns ctx.
func here(ctx context.Context) context.Context {
	if !printed.Load() && !printed.Swap(true) {
		_, file, line, _ := runtime.Caller(1)
		fmt.Printf("%s:%d\n", filepath.Base(file), line)
	}
	return ctx
}

var printed atomic.Bool

func reduceAfter(ctx context.Context, world *topology.Comm, tenths int) error {
	time.Sleep(time.Duration(tenths) * time.Second / 10)
	_, err := collectives.AllReduce(here(ctx), world, 1, collectives.Sum)
	return err
}

// volley has ranks 1 and 4 exchange so many messages, over and over for at least that long.
func volley(ctx context.Context, world *topology.Comm, messages int, buffers map[int][]byte, least time.Duration) (err error) {
	rank := world.Rank()
	buf := buffers[rank]
	out, in := buf[:len(buf)/2], buf[len(buf)/2:]
	for began, more := time.Now(), buf != nil; more && err == nil; more = out[0] == 1 || in[0] == 1 {
		if out[0] = 0; time.Since(began) < least {
			out[0] = 1
		}
		for i := 0; i < messages && err == nil; i++ {
			err = topology.SendRecv(here(ctx), world, 5-rank, out, 5-rank, in, 0)
		}
	}
	return err
}

// slowWayToNATS has all this process's messages go through its server, and delays what it sends there.
func slowWayToNATS(delay time.Duration) error {
	server, err := net.Dial("tcp", strings.TrimPrefix(os.Getenv("NATS_URL"), "nats://"))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", freeLoopbackPort)
	if err != nil {
		return err
	}
	carry := func(from, to net.Conn, delay time.Duration) {
		for buf := make([]byte, 64<<10); ; {
			n, err := from.Read(buf)
			time.Sleep(delay)
			if _, writeErr := to.Write(buf[:n]); err != nil || writeErr != nil {
				return
			}
		}
	}
	go func() {
		if client, err := listener.Accept(); err == nil {
			go carry(server, client, 0)
			carry(client, server, delay)
		}
	}()
	return errors.Join(os.Setenv("NATS_URL", "nats://"+listener.Addr().String()), os.Setenv("TROUPE_VIA_NATS", "1"))
}

func readJSON[T any](t *testing.T, file string) *T {
	t.Helper()
	v := new(T)
	data, err := os.ReadFile(file)
	if err := errors.Join(err, json.Unmarshal(data, v)); err != nil {
		t.Fatal(err)
	}
	return v
}

func TestProfileFindsCausesInRealProcesses(t *testing.T) {
	t.Parallel()
	for planted, cause := range map[string]profile.Cause{
		"rank": profile.SlowRank, "uneven": profile.UnevenWork, "tiny": profile.TinyMessages, "huge": profile.LargeMessages, "link": profile.SlowLink,
		"balanced": "",
	} {
		for _, nodes := range []string{"1", "3"} {
			t.Run(planted+" on "+nodes, func(t *testing.T) {
				t.Parallel()
				file := filepath.Join(t.TempDir(), "profile.json")
				line := sortedLines(troupe(t, "run", "-nodes", nodes, "-profile", file, self, "planted", planted).expect(0))[0]
				r := readJSON[profile.Report](t, file)
				t.Logf("\n%s", r.Text())
				if cause == "" {
					if len(r.Findings) > 0 {
						t.Error("want no cause")
					}
				} else if len(r.Ranks) != 6 || !slices.ContainsFunc(r.Findings, func(f profile.Finding) bool {
					return f.Cause == cause && f.Line == line && slices.Contains(f.Ranks, 4)
				}) {
					t.Errorf("want %s of rank 4 at %s", cause, line)
				}
			})
		}
	}
}

func TestProfileForms(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, c := range map[string]struct {
		env  []string
		args []string
		want string
	}{
		"stderr":    {nil, []string{"troupe", "run", "-n", "2", "-nodes", "2", "-profile", "-", self, "sum"}, "2 ranks on 2 nodes"},
		"open size": {nil, []string{"troupe", "run", "-nodes", "2", "-profile", "-", self, "sum"}, " on 2 nodes, ran "},
		"a.HTML":    {nil, []string{"troupe", "run", "-n", "2", "-nodes", "2", "-embed", "-profile", filepath.Join(dir, "a.HTML"), self, "sum"}, "<!doctype html>"},
		"b.txt":     {[]string{"TROUPE_PROFILE=" + filepath.Join(dir, "b.txt")}, []string{"troupe", "run", "-n", "2", "-nodes", "2", self, "sum"}, "2 ranks on 2 nodes"},
		"alone":     {[]string{"TROUPE_PROFILE=" + filepath.Join(dir, "alone")}, []string{"alone"}, "1 rank on 1 node"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := command(t, c.env, c.args...)
			p.expect(0)
			got := p.stderr.String()
			if !slices.Contains(c.args, "-") {
				if got != "" {
					t.Errorf("standard error has %q", got)
				}
				data, _ := os.ReadFile(filepath.Join(dir, name))
				got = string(data)
			}
			if strings.Count(got, c.want) != 1 || !strings.Contains(got, "allreduce") || strings.Contains(got, "lacks") {
				t.Errorf("want %q once in:\n%s", c.want, got)
			}
		})
	}
}

func TestProfileOfAJobWhoseFirstProcessExits(t *testing.T) {
	t.Parallel()
	troupe(t, "run", "-nodes", "3", "-grace", "1m", "-profile", "-", self, "dies").expect(7, "3 ranks on 3 nodes, failed after", "barrier")
}

func TestProfileOfAJobThatOutlivesANode(t *testing.T) {
	t.Parallel()
	p := troupe(t, "run", "-survive", "-nodes", "3", "-profile", "-", self, "outlive").start()
	kill(t, p.await(1, `pid (\d+) `)[0], syscall.SIGKILL)
	p.expect(0, "3 ranks on 3 nodes, ran ")
}

func TestProfileOfAJobThatIsInterrupted(t *testing.T) {
	t.Parallel()
	p := troupe(t, "run", "-profile", "-", self, "stuck").start()
	p.await(2, `(delivered)`)
	p.signal(syscall.SIGTERM)
	p.expect(143, "barrier", "unfinished calls", "stops early")
}

func TestTraceOfAWholeRun(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"-tag", "-embed"} {
		file := filepath.Join(t.TempDir(), "trace.json")
		troupe(t, "run", flag, "-nodes", "3", "-trace", file, "-profile", "-", self, "planted", "once").expect(0, "of 2 ranks on 3 nodes to "+file, "sendrecv")
		trace := readJSON[struct {
			OtherData   struct{ Notes []string }
			TraceEvents []struct{ Name string }
		}](t, file)
		counts := map[string]int{}
		for _, e := range trace.TraceEvents {
			counts[e.Name]++
		}
		if counts["send"] != 20 || counts["recv"] != 20 || len(trace.OtherData.Notes) > 0 {
			t.Errorf("%s: got %v and the notes %q, want all 20 sends and receives", flag, counts, trace.OtherData.Notes)
		}
	}
}

func TestRecordingsThatCannotBeMade(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for want, flags := range map[string][]string{
		"-profile: open":   {"-profile", filepath.Join(dir, "missing", "p.txt")},
		"not a directory":  {"-trace", filepath.Join(self, "t.json")},
		"name a file":      {"-profile", dir},
		`-trace is "-"`:    {"-trace", "-"},
		"give each a file": {"-profile", filepath.Join(dir, "x.json"), "-trace", filepath.Join(dir, "x.json")},
	} {
		troupe(t, slices.Concat([]string{"run"}, flags, []string{"true"})...).expect(2, want)
	}
	locked, err := natsserver.Start(natsserver.Config{Listen: freeLoopbackPort, Token: "not the command's"})
	if err != nil {
		t.Fatal(err)
	}
	defer locked.Close()
	command(t, []string{"NATS_URL=" + locked.URL()}, "troupe", "run", "-profile", "-", "true").expect(1, "need this host to reach")
	troupe(t, "run", "-profile", "-", "true").expect(0, "nothing was recorded")
}
