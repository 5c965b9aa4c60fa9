package tcppath

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mutedBytes is how much a muted socket collects before it wakes its reader all the same.
const mutedBytes = 2 << 20

// A socket makes system calls that cannot block on the descriptor of a net.Conn. They pass by Go's
// poller, which lets only one goroutine read, and keep no pointer, so a caller's buffers can stay on its stack.
type socket struct {
	conn net.Conn
	raw  syscall.RawConn

	mu sync.RWMutex // held for reading while fd is in use
	fd int          // -1 once the connection is about to close
}

// newSocket returns nil if conn has no descriptor.
func newSocket(conn net.Conn) *socket {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	s := &socket{conn: conn, raw: raw}
	if err != nil || raw.Control(func(fd uintptr) { s.fd = int(fd) }) != nil {
		return nil
	}
	return s
}

// retire makes all later calls fail. It comes before the connection is closed.
func (s *socket) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fd = -1
}

func outcome(call string, n uintptr, errno syscall.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN:
		return 0, nil
	}
	return 0, os.NewSyscallError(call, errno)
}

// write sends what the socket takes of head and then of the body that is selected from parts.
func (s *socket) write(head []byte, parts [][]byte, body span) (sent int, err error) {
	const flags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
	synchronize()
	s.mu.RLock()
	defer s.mu.RUnlock()
	if body.n == 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(head))), uintptr(len(head)), flags, 0, 0)
		return outcome("write", n, errno)
	}
	var vector [64]unix.Iovec
	vector[0].Base = unsafe.SliceData(head)
	vector[0].SetLen(len(head))
	count, size := 1, len(head)
	for _, part := range parts {
		if part = body.of(part); len(part) == 0 {
			continue
		}
		vector[count].Base = &part[0]
		vector[count].SetLen(len(part))
		count, size = count+1, size+len(part)
		if count < len(vector) && body.n > 0 {
			continue
		}
		message := unix.Msghdr{Iov: &vector[0]}
		message.SetIovlen(count)
		r, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&message)), flags)
		n, err := outcome("write", r, errno)
		if sent += n; n < size {
			return sent, err
		}
		count, size = 0, 0
	}
	return sent, nil
}

func (s *socket) read(b []byte) (int, error) {
	s.mu.RLock()
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), unix.MSG_DONTWAIT, 0, 0)
	s.mu.RUnlock()
	if errno == 0 {
		if synchronize(); n == 0 {
			return 0, io.EOF
		}
	}
	return outcome("read", n, errno)
}

func (s *socket) serve(read func() error) error {
	for {
		var failure error
		err := s.raw.Read(func(uintptr) bool {
			failure = read()
			return failure != nil
		})
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return errors.Join(failure, err)
		}
		if err := s.conn.SetReadDeadline(time.Time{}); err != nil {
			return err
		}
	}
}

func (s *socket) wake() { _ = s.conn.SetReadDeadline(time.Unix(1, 0)) } // fails only once serve has ended

// mute raises the number of bytes from which the socket counts as readable. Otherwise each packet
// would wake a thread of Go's poller, which takes longer than the packet did.
func (s *socket) mute(muted bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if muted {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, mutedBytes) // only speed depends on it
		return
	}
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1) // fails only if the above did
	// Not every kernel reports what has arrived meanwhile.
	if n, err := unix.IoctlGetUint32(s.fd, unix.SIOCINQ); n > 0 || err != nil {
		s.wake()
	}
}
