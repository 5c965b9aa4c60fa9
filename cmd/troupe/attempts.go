package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/deploy/exits"
	"github.com/troupe/troupe/internal/deploy/launch"
	"github.com/troupe/troupe/internal/deploy/natsconn"
)

// attempts runs a job until it succeeds or may not be started again. All share one server.
type attempts struct {
	job    launch.Job
	layout layout
	env    []string // for all nodes
	port   string   // as launch.Node.Server
	size   int      // that the nodes chose, or 0
}

func (a *attempts) run(restarts int) error {
	start, seekErr := a.job.Stdin.Seek(0, io.SeekCurrent)
	for attempt := 1; ; attempt++ {
		err := a.once(attempt)
		// A host that was never reached is more likely misspelt than lost.
		if attempt > restarts || !launch.Restartable(err) || attempt == 1 && launch.LoginFailed(err) {
			return err
		}
		a.say("%v; starting attempt %d of %d", err, attempt+1, restarts+1)
		if stop := a.leaveOutLostHosts(); stop != nil {
			return fmt.Errorf("%w; before that, %w", stop, err)
		}
		if seekErr == nil { // what came from a pipe or a terminal is gone
			_, _ = a.job.Stdin.Seek(start, io.SeekStart)
		}
	}
}

func (a *attempts) once(attempt int) error {
	a.job.Exits, a.job.Nodes = nil, nil
	if len(a.layout.hosts) > 1 {
		a.job.Exits = newReporter(access(a.env))
		defer a.job.Exits.Close()
	}
	shared := slices.Concat(a.env, a.layout.job.Environ(), []string{fmt.Sprint("TROUPE_ATTEMPT=", attempt)})
	for node, host := range a.layout.hosts {
		own := []string{fmt.Sprint("TROUPE_NODE=", node), a.job.Exits.Environ(node)} // of two, the later counts
		a.job.Nodes = append(a.job.Nodes, launch.Node{Host: host, Env: slices.Concat(shared, own), Server: a.port})
	}
	if a.job.Hosted != "" {
		a.job.Nodes[0].Env = append(a.job.Nodes[0].Env, "NATS_URL=", "TROUPE_LISTEN="+a.job.Hosted)
	}
	err := a.job.Run()
	if a.size == 0 {
		a.size = a.job.Exits.Size()
	}
	return err
}

func (a *attempts) leaveOutLostHosts() error {
	gone, err := a.job.Unreachable()
	if err != nil || !slices.Contains(gone, true) {
		return err
	}
	next, err := a.layout.without(gone, a.size)
	if err != nil {
		return err
	}
	for node, host := range a.layout.hosts {
		if gone[node] {
			a.say("%s cannot be reached, so the other hosts take its ranks", host.Name)
		}
	}
	a.layout = next
	return nil
}

func (a *attempts) say(format string, args ...any) {
	fmt.Fprintf(a.job.Stderr, "troupe: "+format+"\n", args...)
}

func newReporter(vars natsconn.Variables) *exits.Reporter {
	return exits.NewReporter(vars.Get("TROUPE_NAMESPACE"), func() (*nats.Conn, error) { return dialQuietly(vars) })
}

// dialQuietly connects the launcher to the nodes' server, whose troubles the nodes report.
func dialQuietly(vars natsconn.Variables) (*nats.Conn, error) {
	opts, err := vars.Credentials()
	if err != nil {
		return nil, err
	}
	if token := vars.Get("NATS_TOKEN"); token != "" {
		opts = append(opts, nats.Token(token))
	}
	return natsconn.Dial(context.Background(), vars.Get("NATS_URL"), slog.New(slog.DiscardHandler), append(opts, nats.Name(natsconn.Launcher))...)
}
