package launch

import (
	"fmt"
	"math/rand/v2"
	"net"
	"time"
)

// FreeAddress returns an address on loopback for [Job.Hosted]. Its port is below those that systems
// hand out by themselves, so no connection and no listener on port 0 takes it while node 0 starts.
func FreeAddress() (_ string, err error) {
	const firstPort, ports = 20_000, 10_000
	for range 100 {
		var l net.Listener
		if l, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", firstPort+rand.IntN(ports))); err == nil {
			return l.Addr().String(), l.Close()
		}
	}
	return "", fmt.Errorf("find a port for node 0's server: %w", err)
}

// runHosted runs a node of a job whose server is inside node 0. The others start once that listens.
func (r *run) runHosted(node int) error {
	if node > 0 {
		select {
		case <-r.listening:
			return r.runLocal(node)
		case <-r.stopping.Done():
			return r.stopping.Err()
		}
	}
	exit := make(chan error, 1)
	go func() { exit <- r.runLocal(0) }()
	for {
		if conn, err := net.DialTimeout("tcp", r.Hosted, time.Second); err == nil {
			_ = conn.Close()
			r.Exits.Connect()
			close(r.listening)
			return <-exit
		}
		select {
		case <-time.After(2 * time.Millisecond):
		case err := <-exit:
			if err != nil {
				return err
			}
			return &ExitError{1, fmt.Sprintf("node 0 ended without serving NATS at %s: only a program that uses package embedded can", r.Hosted)}
		}
	}
}
