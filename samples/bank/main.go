// Bank is an HTTP service of accounts, transfers and standing orders, all of which outlast any crash.
//
//	go run ./samples/bank [-listen HOST:PORT] [-store FOLDER]
//	curl 127.0.0.1:8080/accounts/ann/deposits -d '{"amount": 500}' -H 'Idempotency-Key: 1'
//	curl 127.0.0.1:8080/accounts/ann/transfers -d '{"amount": 120, "to": "bob"}'
//	curl 127.0.0.1:8080/accounts/ann/orders -d '{"amount": 10, "to": "bob", "seconds": 60}'
//	curl 127.0.0.1:8080/accounts/bob
//
// With NATS_URL, or TROUPE_CLUSTER_LISTEN and TROUPE_ROUTES, it runs as replicas: see docs/durable.md.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
)

const patience = 30 * time.Second // bounds a request, which may wait out the loss of a replica

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "serve at `HOST:PORT`")
	store := flag.String("store", cmp.Or(os.Getenv("TROUPE_STORE"), "bank-store"), "without NATS_URL, keep the accounts in `FOLDER`")
	flag.Parse()
	if err := run(*listen, *store); err != nil {
		log.Fatal("bank: ", err)
	}
}

func run(address, store string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cfg, err := embedded.FromEnv()
	if err != nil {
		return err
	}
	if cfg.URL == "" {
		cfg.StoreDir = store
	}
	node, err := embedded.Start(ctx, cfg)
	if err != nil {
		return err
	}
	server := &http.Server{ReadTimeout: patience}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		err = errors.Join(err, server.Shutdown(ctx), node.Close(ctx))
	}()
	accounts, err := actor.SpawnKeyed(ctx, node.System(), 16, func(context.Context, string) (*Account, error) { return &Account{}, nil },
		actor.Name("accounts"), actor.Durable(), actor.Expose())
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /accounts/{name}", handle(accounts, (*Account).Show))
	mux.Handle("POST /accounts/{name}/deposits", handle(accounts, (*Account).Deposit))
	mux.Handle("POST /accounts/{name}/transfers", handle(accounts, (*Account).Transfer))
	mux.Handle("POST /accounts/{name}/orders", handle(accounts, (*Account).Order))
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("http://%s/accounts/NAME\n", listener.Addr())
	server.Handler = http.TimeoutHandler(mux, patience, "no answer: repeat the request with the same Idempotency-Key")
	ended := make(chan error, 2)
	go func() { ended <- server.Serve(listener) }()
	go func() { ended <- accounts.Wait(ctx) }() // or the other replicas give this one up
	if err := <-ended; ctx.Err() == nil {
		return err
	}
	return nil
}

func handle(accounts *actor.Keyed[*Account], method func(*Account, context.Context, Payment) (Account, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, name, p := r.Context(), r.PathValue("name"), Payment{}
		if id := r.Header.Get("Idempotency-Key"); id != "" && r.Method == http.MethodPost {
			ctx = actor.Once(ctx, id)
		}
		if err := json.NewDecoder(io.LimitReader(r.Body, 4096)).Decode(&p); err != nil && r.Method == http.MethodPost || len(name) > 256 {
			http.Error(w, `give a name of up to 256 bytes, and JSON such as {"amount": 120, "to": "bob"}`, http.StatusBadRequest)
			return
		}
		switch account, err := actor.Ask(ctx, accounts.Key(name), method, p); {
		case err == nil:
			_ = json.NewEncoder(w).Encode(account) // fails only if the client has gone
		case errors.Is(err, errRefused):
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		default:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}
}
