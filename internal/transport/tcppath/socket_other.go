//go:build !linux

package tcppath

import (
	"errors"
	"net"
)

// On this system a Conn has no socket, and leaves all reading and writing to Serve and Drain.
type socket struct{}

func newSocket(net.Conn) *socket { return nil }

func (*socket) write([]byte, [][]byte, span) (int, error) { return 0, errors.ErrUnsupported }
func (*socket) read([]byte) (int, error)                  { return 0, errors.ErrUnsupported }
func (*socket) serve(func() error) error                  { return errors.ErrUnsupported }
func (*socket) retire()                                   {}
func (*socket) wake()                                     {}
func (*socket) mute(bool)                                 {}
