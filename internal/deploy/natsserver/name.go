package natsserver

import (
	"context"
	"crypto/rand"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// lookupTimeout bounds the search for this server among the routes' names.
const lookupTimeout = time.Second

func randomName() string { return "troupe-" + rand.Text() }

// name returns the server's name. JetStream's voters are names, so a cluster's member must come back
// under the one that it had: any other adds a voter and leaves a dead one. A store keeps the name, and
// without one it follows from the address.
func (s *Server) name(opts *server.Options) (string, error) {
	derive := func() string { return thisHost().name(opts.Cluster.Host, opts.Cluster.Port, opts.Routes) }
	switch clustered := opts.Cluster.Name != ""; {
	case clustered && s.store != nil:
		return s.store.memberName(derive, s.log)
	case clustered:
		return derive(), nil
	case s.store != nil:
		return randomName(), s.store.checkSingle()
	case s.forTest:
		return randomName(), nil
	}
	return stream.TemporaryPrefix + rand.Text(), nil
}

// A host is what a machine knows of itself.
type host struct {
	hostname  string
	addresses []netip.Addr // without loopback's
	lookup    func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

func thisHost() host {
	h := host{lookup: net.DefaultResolver.LookupNetIP}
	h.hostname, _ = os.Hostname()  // the addresses remain
	all, _ := net.InterfaceAddrs() // the name remains
	for _, address := range all {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			h.addresses = append(h.addresses, prefix.Addr())
		}
	}
	return h
}

// name returns the name of a server that listens on this host. It is the server's entry in the routes,
// which stays when a container gets another address or host name. Without one it is the host's name and
// address, since either alone may be that of several hosts.
func (h host) name(listen string, port int, routes []*url.URL) string {
	if port == server.RANDOM_PORT {
		return randomName()
	}
	var candidates []string
	for _, route := range routes {
		if route.Port() == strconv.Itoa(port) && !isLoopback(route.Hostname()) && !isLoopback(listen) {
			candidates = append(candidates, strings.ToLower(route.Hostname()))
		}
	}
	slices.Sort(candidates)
	own := h.addresses
	if ip, err := netip.ParseAddr(listen); err == nil && !ip.IsUnspecified() {
		own = []netip.Addr{ip}
	}
	words := []string{h.hostname, listen}
	if entry := h.entry(slices.Compact(candidates), own); entry != "" {
		words = []string{entry}
	} else if len(own) > 0 && !isLoopback(listen) {
		words[1] = own[0].String()
	}
	name := []byte("troupe")
	for _, word := range append(words, strconv.Itoa(port)) {
		name = natspath.AppendEscaped(append(name, '-'), strings.ReplaceAll(word, ".", "_"), '=')
	}
	return string(name)
}

// entry returns the first of the routes' hosts that is this one, or "".
func (h host) entry(candidates []string, own []netip.Addr) string {
	// The name of a pod that has just started may not resolve yet, or still give its last address.
	hostname := strings.ToLower(h.hostname)
	named := slices.DeleteFunc(slices.Clone(candidates), func(c string) bool {
		_, err := netip.ParseAddr(c)
		return err == nil || !strings.HasPrefix(c+".", hostname+".") && !strings.HasPrefix(hostname, c+".")
	})
	if len(named) == 1 {
		return named[0]
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	results := make([]chan bool, len(candidates))
	for i, candidate := range candidates {
		results[i] = make(chan bool, 1)
		go func() {
			found, _ := h.lookup(ctx, "ip", candidate) // another member may not be up yet
			results[i] <- slices.ContainsFunc(found, func(ip netip.Addr) bool { return slices.Contains(own, ip.Unmap()) })
		}()
	}
	for i, result := range results {
		if <-result {
			return candidates[i]
		}
	}
	return ""
}
