package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/debug/profile"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/natsbus"
)

// records are the files of -profile and -trace. The launcher writes them, so they are on this host and
// outlive any node.
type records struct {
	run            inspect.Run
	profile, trace string
}

// readRecords takes the profile's variable from -env too.
func readRecords(cmd *cli.Command, env []string) (records, error) {
	r := records{profile: cmp.Or(strings.TrimSpace(cmd.String("profile")), lookUp(env, profile.Variable)), trace: cmd.String("trace")}
	r.run = inspect.Run{ID: rand.Uint64(), Profile: r.profile != "", Trace: cmd.IsSet("trace")}
	switch {
	case r.trace == profile.Stderr:
		return r, usageError(cmd, `-trace is "-": name a file, such as trace.json`)
	case r.run.Profile && r.run.Trace && filepath.Clean(r.profile) == filepath.Clean(r.trace):
		return r, usageError(cmd, "-profile and -trace both name %q: give each a file", r.trace)
	}
	if r.run.Profile && r.profile != profile.Stderr {
		if err := checkOutput(cmd, "profile", r.profile); err != nil {
			return r, err
		}
	}
	if r.run.Trace {
		return r, checkOutput(cmd, "trace", r.trace)
	}
	return r, nil
}

func (r records) wanted() bool { return r.run.Profile || r.run.Trace }

// environ keeps the nodes from writing a profile themselves.
func (r records) environ() []string {
	if !r.wanted() {
		return []string{profile.Variable + "=", inspect.RunVariable + "="}
	}
	return []string{profile.Variable + "=", r.run.Environ()}
}

// start gathers what the nodes record, until finish writes it. It fails at once if the server cannot be
// reached, unless that is node 0's, and so is still to start.
func (r records) start(vars natsconn.Variables, embedded bool) (finish func() error, err error) {
	var nc *nats.Conn
	if !embedded {
		if nc, err = dialQuietly(vars); err != nil {
			return nil, fmt.Errorf("-profile and -trace need this host to reach the nodes' server: %w", err)
		}
	}
	var (
		ctx, cancel = context.WithCancel(context.Background())
		done        = make(chan struct{})
		recording   *inspect.Recording
		failure     error
	)
	go func() {
		defer close(done)
		recording, failure = r.gather(ctx, nc, vars)
	}()
	return func() error {
		cancel()
		if <-done; failure != nil {
			return fmt.Errorf("nothing was recorded: %w", failure)
		}
		return r.save(recording)
	}, nil
}

// gather dials until it has a connection, if nc is nil.
func (r records) gather(ctx context.Context, nc *nats.Conn, vars natsconn.Variables) (_ *inspect.Recording, err error) {
	for nc == nil {
		if nc, err = dialQuietly(vars); err == nil {
			break
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(50 * time.Millisecond):
		}
	}
	bus, err := natsbus.Open(context.WithoutCancel(ctx), nc, natsbus.Config{Namespace: vars.Get("TROUPE_NAMESPACE"), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		nc.Close()
		return nil, err
	}
	c := connection{Client: inspect.NewClient(bus, inspect.DefaultPatience), bus: bus}
	defer c.close()
	return c.Record(ctx, r.run)
}

func (r records) save(recording *inspect.Recording) (err error) {
	if recording.Nodes == 0 {
		fmt.Fprintln(os.Stderr, "troupe: nothing was recorded: the program ended at once, started no node in this namespace, or was built with an earlier troupe")
		return nil
	}
	if r.run.Trace {
		err = saveTrace(recording.Trace, recording.Nodes, r.trace)
	}
	jobs := recording.Profiles
	switch {
	case !r.run.Profile:
	case len(jobs) == 0:
		fmt.Fprintln(os.Stderr, "troupe: there is no profile: the program ran no job, or ended as soon as it began one")
	case r.profile != profile.Stderr:
		jobs = jobs[len(jobs)-1:]
	}
	for _, parts := range jobs {
		err = errors.Join(err, profile.New(parts).Save(r.profile))
	}
	return err
}
