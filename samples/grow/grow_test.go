package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
)

// TestMain makes the test binary the sample itself, for the processes that the tests start.
func TestMain(m *testing.M) {
	if os.Getenv("GROW_TEST_CHILD") == "" {
		os.Exit(m.Run())
	}
	main()
}

type process struct {
	*exec.Cmd
	out, errs bytes.Buffer
}

func start(t *testing.T, url string, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	p := &process{Cmd: exec.CommandContext(ctx, os.Args[0], args...)}
	p.Env = append(os.Environ(), "GROW_TEST_CHILD=1", "NATS_URL="+url, "TROUPE_DEAD_AFTER=3s", testkit.NoLinger)
	p.Env = append(p.Env, "TROUPE_JOB=job", "TROUPE_NODES=2") // as pasted from "troupe serve"
	p.Stdout, p.Stderr = &p.out, &p.errs
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cancel(); _ = p.Wait() })
	return p
}

func (p *process) prints(t *testing.T, want string) {
	t.Helper()
	if err := p.Wait(); err != nil || p.out.String() != want {
		t.Errorf("%v: %v: printed %q, want %q\n%s", p.Args[1:], err, &p.out, want, &p.errs)
	}
}

// A hall is a server without JetStream, on which the test hears what waiting processes announce.
type hall struct {
	t   *testing.T
	url string
	nc  *nats.Conn
}

func newHall(t *testing.T) hall {
	server := natstest.Server(t)
	return hall{t, server.ClientURL(), natstest.Connect(t, server)}
}

// waiting starts a process, and returns once somebody calls out to those that are in the given call.
func (h hall) waiting(counterpart string, args ...string) *process {
	h.t.Helper()
	sub, err := h.nc.SubscribeSync("troupe.all." + counterpart + "." + door)
	if err == nil {
		err = h.nc.Flush()
	}
	if err != nil {
		h.t.Fatal(err)
	}
	p := start(h.t, h.url, args...)
	if _, err := sub.NextMsg(30 * time.Second); err != nil {
		h.t.Fatal(err)
	}
	return p
}

func TestWorkersComeBeforeAndAfterTheMaster(t *testing.T) {
	t.Parallel()
	h := newHall(t)
	early := h.waiting("admit", "worker")
	master := h.waiting("join", "master", "-workers", "3")
	for _, worker := range []*process{early, start(t, h.url, "worker"), start(t, h.url, "worker")} {
		worker.prints(t, "")
	}
	master.prints(t, "size 2 sum 1\nsize 3 sum 3\nsize 4 sum 6\n")
}

func TestAWorkerKilledWhileItWaitsIsNotAdmitted(t *testing.T) {
	t.Parallel()
	h := newHall(t)
	victim := h.waiting("admit", "worker")
	if err := victim.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = victim.Wait()
	master := start(t, h.url, "master", "-workers", "1")
	start(t, h.url, "worker").prints(t, "")
	master.prints(t, "size 2 sum 1\n")
}

func TestTheMasterNamesAWorkerThatIsKilledAfterJoining(t *testing.T) {
	t.Parallel()
	h := newHall(t)
	victim := h.waiting("admit", "worker")
	traffic, err := h.nc.SubscribeSync("troupe.node.*.job.>")
	if err = errors.Join(err, h.nc.Flush()); err != nil {
		t.Fatal(err)
	}
	master := start(t, h.url, "master", "-workers", "2")
	_, err = traffic.NextMsg(30 * time.Second)
	if err = errors.Join(err, victim.Process.Kill()); err != nil {
		t.Fatal(err)
	}
	if err := master.Wait(); err == nil || !strings.Contains(master.errs.String(), "rank 1 failed") {
		t.Errorf("%v: printed %q, want a failure that names rank 1", err, &master.errs)
	}
}

func TestMistakesAreExplained(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"":                   "usage:",
		"boss":               "master or worker",
		"master -workers -1": "not negative",
		"worker":             "set NATS_URL",
	} {
		p := start(t, "", strings.Fields(args)...)
		if err := p.Wait(); err == nil || !strings.Contains(p.errs.String(), want) {
			t.Errorf("grow %s: %v: printed %q, want a failure with %q", args, err, &p.errs, want)
		}
	}
}
