package natspath

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// replaceTimeout bounds the wait for the connection that takes a closed one's place.
const replaceTimeout = time.Minute

// A Standing is a subscription of the layers above that follows its node to another connection, which
// the node makes when the server's max_payload is lowered.
type Standing struct {
	conn      func() *nats.Conn
	subscribe func(*nats.Conn) (*nats.Subscription, error)
	ended     chan struct{}

	mu      sync.Mutex
	current *nats.Subscription
	stopped bool
}

// Stand calls subscribe with the connection that conn returns, and again with each successor. Like the
// connection's own methods, Stand and the methods of a Standing may block.
func Stand(conn func() *nats.Conn, subscribe func(*nats.Conn) (*nats.Subscription, error)) (*Standing, error) {
	s := &Standing{conn: conn, subscribe: subscribe, ended: make(chan struct{})}
	if err := s.start(conn()); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Standing) start(nc *nats.Conn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nats.ErrBadSubscription
	}
	sub, err := s.subscribe(nc)
	if err != nil {
		return err
	}
	s.current = sub
	sub.SetClosedHandler(func(string) { go s.follow(nc) }) // the handler may run under the connection's lock
	return nil
}

// follow deals with the end of the subscription on old.
func (s *Standing) follow(old *nats.Conn) {
	for began := time.Now(); closedForPayload(old) && !s.isStopped() && time.Since(began) < replaceTimeout; time.Sleep(time.Millisecond) {
		if nc := s.conn(); nc != old && s.start(nc) == nil {
			return
		}
	}
	close(s.ended)
}

func (s *Standing) isStopped() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopped
}

func (s *Standing) stop() *nats.Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	return s.current
}

// Unsubscribe ends the subscription. It fails only if that has ended already.
func (s *Standing) Unsubscribe() error { return s.stop().Unsubscribe() }

// Drain is Unsubscribe, but what the server has sent still arrives.
func (s *Standing) Drain() error { return s.stop().Drain() }

// Ended is closed once no more messages come.
func (s *Standing) Ended() <-chan struct{} { return s.ended }
