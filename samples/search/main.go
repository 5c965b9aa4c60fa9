// Search is an HTTP service that finds words in a folder's text files. Its index is sharded over a
// pool of actors, which score each query together.
//
//	go run ./samples/search [-shards N] [-name NAME] [-listen HOST:PORT] FOLDER
//	curl 'http://127.0.0.1:8080/search?q=full+mailbox&n=5'
//
// With -name and NATS_URL it runs as any number of replicas, which share the shards and may come and
// go. Give each the same files, name and number of shards; any of them answers a query.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
)

// patience bounds a query, a slow client, and shutting down.
const patience = 10 * time.Second

func main() {
	shards := flag.Int("shards", runtime.NumCPU(), "index the files in `N` shards")
	name := flag.String("name", "", "share the shards with the replicas called `NAME`")
	listen := flag.String("listen", "127.0.0.1:8080", "serve at `HOST:PORT`")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: search [-shards N] [-name NAME] [-listen HOST:PORT] FOLDER")
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	var opts []actor.Option
	if *name != "" {
		opts = append(opts, actor.Name(*name))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, flag.Arg(0), *shards, *listen, os.Stdout, opts...)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "search:", err)
		os.Exit(1)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, folder string, shards int, address string, out io.Writer, opts ...actor.Option) (err error) {
	root, err := os.OpenRoot(folder) // so that no link leads out of the folder
	if err != nil {
		return err
	}
	defer root.Close()
	cfg, err := embedded.FromEnv()
	if err != nil {
		return err
	}
	node, err := embedded.Start(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shutDown(node.Close)) }()

	idx, err := newIndex(ctx, node.System(), root.FS(), shards, opts...)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "files %d shards %d http://%s/search?q=WORDS\n", idx.files, shards, listener.Addr())

	server := &http.Server{Handler: handler(idx), ReadHeaderTimeout: patience}
	failed := make(chan error, 2)
	go func() { failed <- idx.shards.Wait(context.Background()) }() // as when the other replicas gave this one up
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
		return shutDown(server.Shutdown)
	}
}

func shutDown(stop func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return stop(ctx)
}
