package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/troupe/troupe/internal/debug/inspect"
	"github.com/troupe/troupe/internal/debug/page"
	"github.com/troupe/troupe/internal/deploy/natsconn"
)

const freeLoopbackPort = "127.0.0.1:0"

func webCommand() *cli.Command {
	return &cli.Command{
		Name:      "web",
		Usage:     "serve a live page of the jobs and pools",
		ArgsUsage: "[JOB]",
		Description: `Prints the page's address, and serves until it is interrupted. The page is read-only, and
asks for no password.` + findingTheServer + ` The page then follows from one run to the next. JOB chooses among
several runs, and the job or pool that is shown first.`,
		HideHelpCommand: true,
		Flags: withConnectionFlags(
			&cli.StringFlag{Name: "listen", Usage: "serve the page at `HOST:PORT`", Value: freeLoopbackPort, DefaultText: "a free port on loopback"},
		),
		Action: web,
	}
}

func web(ctx context.Context, cmd *cli.Command) error {
	ctx, restore := signal.NotifyContext(ctx, stopSignals()...)
	defer restore()
	c, err := connect(ctx, cmd)
	if err != nil {
		return err
	}
	name := cmd.Args().First()
	f := &follower{connect: func(ctx context.Context) (*connection, error) { return connect(ctx, cmd) }, name: name, c: c, last: c.run}
	defer f.close()
	if name != "" {
		view, err := c.Look(ctx, false)
		if err != nil {
			return err
		}
		if err := narrow(view, name); err != nil { // it may be yet to start
			fmt.Fprintln(os.Stderr, "troupe: warning:", err)
		}
	}
	s, err := servePage(cmd.String("listen"), page.Handler(page.Config{Client: f.client, Name: name}))
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	defer s.Close()
	fmt.Println(s.url)
	select {
	case <-ctx.Done():
		return nil
	case err := <-s.failed:
		return err
	}
}

// webBeside serves the page until end is called with the job's outcome.
func webBeside(access natsconn.Variables) (end func(error), err error) {
	// It connects when the page is first opened: under -embed there is no server until the job has started.
	f := &follower{connect: func(ctx context.Context) (*connection, error) { return dial(ctx, access, inspect.DefaultPatience) }}
	run, tell := context.WithCancelCause(context.Background())
	s, err := servePage(freeLoopbackPort, page.Handler(page.Config{Client: f.client, Run: run}))
	if err != nil {
		tell(err)
		return nil, err
	}
	fmt.Fprintln(os.Stderr, "troupe: watch the job at", s.url)
	return func(outcome error) {
		if outcome == nil {
			tell(page.Ending{Text: "the job has ended with status 0"})
		} else {
			tell(page.Ending{Text: fmt.Sprintf("the job has ended with status %d: %v", exitStatus(outcome), outcome), Failed: true})
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if s.Shutdown(ctx) != nil { // it waits for the pages to be told
			_ = s.Close() // the job's outcome is what counts
		}
		f.close()
	}, nil
}

// A follower keeps a page's connection. If that is to a run's own server, it moves on to the next run.
type follower struct {
	connect func(context.Context) (*connection, error)
	name    string // chooses among runs

	mu   sync.Mutex
	c    *connection
	last *runRecord // of the latest connection
}

func (f *follower) client(ctx context.Context) (*inspect.Client, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last != nil {
		runs := runsFor(f.name)
		if !slices.ContainsFunc(runs, f.last.is) {
			f.disconnect()
		}
		if len(runs) == 0 {
			return nil, page.Ending{Text: fmt.Sprintf(`the run of job %q has ended, and this page waits for the next "troupe run"`, f.last.Job)}
		}
	}
	if f.c == nil {
		c, err := f.connect(ctx)
		if err != nil {
			return nil, err
		}
		f.c, f.last = c, c.run
	}
	return f.c.Client, nil
}

func (f *follower) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.disconnect()
}

func (f *follower) disconnect() {
	if f.c != nil {
		f.c.close()
		f.c = nil
	}
}

type pageServer struct {
	http.Server
	url    string
	failed chan error
}

func servePage(address string, handler http.Handler) (*pageServer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	at := *listener.Addr().(*net.TCPAddr)
	s := &pageServer{Server: http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}, failed: make(chan error, 1)}
	if at.IP.IsLoopback() {
		s.Handler = onlyLocalNames(s.Handler)
	} else {
		fmt.Fprintf(os.Stderr, "troupe: whoever can reach port %d of this host can see the page\n", at.Port)
	}
	if at.IP.IsUnspecified() {
		at.IP = net.IPv4(127, 0, 0, 1)
	}
	s.url = "http://" + at.String() + "/"
	go func() { s.failed <- s.Serve(listener) }()
	return s, nil
}

// onlyLocalNames keeps a web site from reading the page by pointing its own name at loopback.
func onlyLocalNames(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host := (&url.URL{Host: r.Host}).Hostname(); host != "localhost" && net.ParseIP(host) == nil {
			http.Error(w, "open this page by its address or as localhost, or give troupe web another -listen", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
