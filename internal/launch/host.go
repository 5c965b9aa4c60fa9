package launch

import (
	"fmt"
	"net"
	"time"
)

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
