//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/testing/browser"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

// These tests end and stop processes under a page that is open in a browser.

func init() {
	// In "late", all wait for rank 0, which waits for an exit status on standard input.
	programs["late"] = func([]string) error {
		return embedded.Run(context.Background(), 4, func(ctx context.Context, world *topology.Comm) error {
			fmt.Printf("rank %d has pid %d.\n", world.Rank(), os.Getpid())
			if status := 0; world.Rank() == 0 {
				if _, err := fmt.Scan(&status); err != nil || status != 0 {
					os.Exit(status)
				}
			}
			return collectives.Barrier(ctx, world)
		})
	}
}

// A lateRun is "late" under "troupe run".
type lateRun struct {
	scene
	input *os.File
}

func startLate(t *testing.T, env []string, flags ...string) lateRun {
	t.Helper()
	env = append(env, "TROUPE_DEAD_AFTER=5m")
	p := command(t, env, append(append([]string{"troupe", "run"}, flags...), self, "late")...)
	theirs, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer theirs.Close()
	t.Cleanup(func() { _ = input.Close() })
	p.cmd.Stdin = theirs
	p.start().await(4, "(has pid)")
	return lateRun{scene{p, env}, input}
}

func ownRuns(t *testing.T) []string { return []string{"XDG_RUNTIME_DIR=" + t.TempDir()} }

func (r lateRun) end(status int) {
	r.t.Helper()
	fmt.Fprintln(r.input, status)
	r.expect(status)
}

// pause stops the process of a rank.
func (r lateRun) pause(rank int) (resume func()) {
	pid := r.await(1, fmt.Sprintf(`rank %d has pid (\d+)\.`, rank))[0]
	kill(r.t, pid, syscall.SIGSTOP)
	return func() { kill(r.t, pid, syscall.SIGCONT) }
}

// openWeb opens the page of "troupe web", and waits until it shows the job.
func (r lateRun) openWeb(b *browser.Tab, args ...string) *process {
	r.t.Helper()
	web := r.troupe(append([]string{"web"}, args...)...).start()
	b.Open(web.await(1, pageAddress)[0])
	expectLive(b)
	return web
}

func expectLive(b *browser.Tab) {
	b.Shows("#why", "rank 0 waits for no rank, and is still running")
	b.Shows("body:not(.old) #freshness", "live", "s old")
}

func expectOld(b *browser.Tab, status string, notices ...string) {
	b.Shows("#notices", append(notices, "The picture below is old")...)
	b.Shows("body.old #status", status)
	b.Shows("#why-card", "Who waited for whom")
}

func TestPageSaysHowARunHasEnded(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	tabs := []*browser.Tab{browser.New(t), browser.New(t)} // one waits for the end, and tells the other
	for _, c := range []struct {
		flag, status, notice string
		exit                 int
	}{
		{"-tag", "ended", "The job has ended with status 0.", 0},
		{"-embed", "failed", "The job has ended with status 7: node 0", 7},
	} {
		r := startLate(t, ownRuns(t), "-nodes", "2", "-web", c.flag)
		var address []string
		if !eventually(func() bool {
			address = regexp.MustCompile(pageAddress).FindStringSubmatch(r.stderr.String())
			return address != nil
		}) {
			t.Fatalf("no address in %s", &r.stderr)
		}
		for _, b := range tabs {
			b.Open(address[1])
			expectLive(b)
			if c.exit != 0 { // a page that is out of sight does not poll
				browser.Evaluate[any](b, "void Object.defineProperty(document, 'hidden', {value: true})")
				b.Shows("#status", "waiting")
				// This is a picture from between the job's end and that of its processes.
				browser.Evaluate[any](b, "void take({status: 'live', age_ms: 0, picture: {...model, groups: []}}, Date.now())")
			}
		}
		r.end(c.exit)
		for _, b := range tabs {
			expectOld(b, c.status, c.notice)
		}
	}
}

func TestPageShowsItsAgeWhileANodeKeepsItWaiting(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	b, server := browser.New(t), serverURL(t)
	r := startLate(t, []string{server}, "-nodes", "2")
	r.openWeb(b)

	// A node that is stopped just as it is asked has said that it will answer. No signal can be timed
	// so well, so the test says that again for it.
	nc, err := nats.Connect(strings.TrimPrefix(server, "NATS_URL="))
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	name := []byte("-" + r.await(1, `rank 3 has pid (\d+)\.`)[0])
	var promise atomic.Pointer[[]byte]
	var stopped atomic.Bool
	subject := ""
	if _, err := nc.Subscribe("troupe.inspect.*", func(m *nats.Msg) {
		if len(m.Data) < 100 && bytes.Contains(m.Data, name) && m.Data[len(m.Data)-1] == 0 {
			promise.Store(&m.Data)
		} else if stopped.Load() && subject != m.Subject {
			subject = m.Subject
			_ = nc.Publish(subject, *promise.Load()) // if not, the page would not grow old
		}
	}); err != nil || !eventually(func() bool { return promise.Load() != nil }) {
		t.Fatalf("the node has not answered: %v", err)
	}
	resume := r.pause(3)
	defer resume()
	stopped.Store(true)
	b.Await("taken < Date.now() - 5000")
	b.Shows("body.old #freshness", "waiting for an answer")
	b.Await("parseInt($('age').innerText.slice(2)) >= 5")
	stopped.Store(false)
	b.Shows("#why", "with ranks 2-3, does not answer")
	b.Shows("body:not(.old) #status", "live")
}

func TestPageSaysThatNobodyAnswers(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	b, r := browser.New(t), startLate(t, ownRuns(t))
	r.openWeb(b)
	resume := r.pause(0)
	expectOld(b, "no answer", "Nobody answers in namespace troupe")
	resume()
	expectLive(b)

	r.signal(syscall.SIGSTOP) // the server is in the launcher
	expectOld(b, "no answer", "Nobody answers", "NATS server")
	b.Reload()
	b.Shows("#notices", "Nobody answers")
	if text := b.Text("main"); text != "" {
		t.Errorf("the page knows nothing, and shows %q", text)
	}
	r.signal(syscall.SIGCONT)
	expectLive(b)
	r.end(0)
}

func TestPageFollowsFromRunToRun(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	b, first := browser.New(t), startLate(t, ownRuns(t), "-job", "first")
	first.openWeb(b)
	first.end(0)
	expectOld(b, "ended", `The run of job "first" has ended`)

	second := startLate(t, first.env, "-job", "second", "-nodes", "2")
	b.Shows("#subject", "job second, 4 ranks on 2 nodes")
	expectLive(b)
	third := startLate(t, first.env, "-job", "third")
	b.Await(fmt.Sprint("taken > ", browser.Evaluate[int64](b, "Date.now() + 500")))
	b.Shows("#subject", "job second")
	second.end(0)
	b.Shows("#subject", "job third")
	third.end(0)
}

func TestWebWarnsOfANameThatNothingHas(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	b, r := browser.New(t), startLate(t, ownRuns(t), "-job", "solve")
	web := r.openWeb(b, "nosuchjob")
	b.Shows("#notices", `No job or pool is named "nosuchjob"`)

	late := startLate(t, r.env, "-job", "nosuchjob")
	b.Shows("#subject", "job nosuchjob")
	if text := b.Text("#notices"); text != "" {
		t.Errorf("the page still says %q", text)
	}
	web.signal(os.Interrupt)
	web.expect(0, `warning: no job or pool is named "nosuchjob"; running: `)
	late.end(0)
	r.end(0)
}
