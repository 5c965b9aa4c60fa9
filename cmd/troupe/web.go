package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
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
asks for no password.` + findingTheServer + " JOB chooses among several of those.",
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
	defer c.close()
	s, err := servePage(cmd.String("listen"), page.Handler(c.Client))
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

// webBeside serves the page for as long as a job runs. It connects to NATS when the page is first
// opened, since under -embed there is no server until the job has started.
func webBeside(access natsconn.Variables) (stop func(), err error) {
	var (
		mu      sync.Mutex
		c       *connection
		handler http.Handler
	)
	connected := func(ctx context.Context) (_ http.Handler, err error) {
		mu.Lock()
		defer mu.Unlock()
		if c == nil {
			if c, err = dial(ctx, access, inspect.DefaultPatience); err == nil {
				handler = page.Handler(c.Client)
			}
		}
		return handler, err
	}
	s, err := servePage(freeLoopbackPort, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if h, err := connected(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			h.ServeHTTP(w, r)
		}
	}))
	if err != nil {
		return nil, err
	}
	fmt.Fprintln(os.Stderr, "troupe: watch the job at", s.url)
	return func() {
		_ = s.Close() // the job's outcome is what counts
		mu.Lock()
		defer mu.Unlock()
		if c != nil {
			c.close()
		}
	}, nil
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
