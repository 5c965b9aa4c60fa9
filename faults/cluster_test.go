//go:build linux

package faults

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const token = "faults"

// inOrder has a node start at the first server that it is given, so that a seed fixes who is where.
var inOrder = nats.DontRandomize()

type serverArgs struct {
	Name, Address, Store string
	Routes               []string
	MaxPayload           int32
}

// A natsServer is a member of the cluster. Its process changes when it is restarted.
type natsServer struct {
	*process
	args serverArgs
}

// serve is a stock server: it logs, and takes SIGUSR2 for a lame-duck shutdown.
func serve(args serverArgs) error {
	opts := &server.Options{
		ServerName: args.Name, Host: args.Address, Authorization: token, MaxPayload: args.MaxPayload,
		JetStream: true, StoreDir: args.Store, Logtime: true,
		Cluster:             server.ClusterOpts{Name: "faults", Host: args.Address, Port: 6222},
		LameDuckGracePeriod: 200 * time.Millisecond, LameDuckDuration: time.Second,
	}
	for _, route := range args.Routes {
		opts.Routes = append(opts.Routes, &url.URL{Scheme: "nats-route", Host: route + ":6222"})
	}
	s, err := server.NewServer(opts)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	for s.NumRemotes() < len(args.Routes)-1 || !s.JetStreamIsCurrent() {
		time.Sleep(10 * time.Millisecond)
	}
	report(event{Kind: "ready"})
	s.WaitForShutdown()
	return nil
}

// startCluster starts three servers with JetStream, each on a host. A maxPayload of 0 is the default.
func (r *round) startCluster(maxPayload int32) {
	r.Helper()
	var (
		hosts  []*host
		routes []string
	)
	for i := range 3 {
		hosts = append(hosts, r.addHost(fmt.Sprint("server", i)))
		routes = append(routes, hosts[i].address)
	}
	for _, h := range hosts {
		args := serverArgs{h.name, h.address, filepath.Join(r.dir, h.name), routes, maxPayload}
		r.servers = append(r.servers, &natsServer{h.run(h.name, nil, "server", args), args})
	}
	for _, s := range r.servers {
		s.await("ready")
	}
}

// restart starts a server that has exited, with its data.
func (s *natsServer) restart() { s.process = s.run(s.name, nil, "server", s.args) }

// natsEnv returns the variables of a node that starts at one server, and may fail over to the others.
func (r *round) natsEnv(first int, deadAfter time.Duration) []string {
	var urls []string
	for i := range r.servers {
		urls = append(urls, "nats://"+r.servers[(first+i)%len(r.servers)].address+":4222")
	}
	return []string{
		"NATS_URL=" + strings.Join(urls, ","), "NATS_TOKEN=" + token, "TROUPE_DEAD_AFTER=" + deadAfter.String(),
		fmt.Sprint("TROUPE_DIRECT=", r.direct), "TROUPE_DIRECT_LISTEN=" + r.directListen,
	}
}

// startNode runs a program on h, under the host's name.
func (r *round) startNode(h *host, server int, deadAfter time.Duration, program string, args any) *process {
	r.Helper()
	return h.run(h.name, append(r.natsEnv(server, deadAfter), nameVariable+"="+h.name), program, args)
}

func (r *round) expectNoSlowConsumer() {
	r.Helper()
	for _, s := range r.servers {
		if strings.Contains(strings.ToLower(s.output()), "slow consumer") {
			r.Errorf("%s has reported a slow consumer", s.name)
		}
	}
}
