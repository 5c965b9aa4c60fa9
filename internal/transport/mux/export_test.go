package mux

import "github.com/troupe/troupe/internal/transport/frame"

// Speak sets the versions of a Mux that has not been started.
func (m *Mux) Speak(v frame.Versions) { m.endpoint.Speak(v) }

// Break closes l's direct connection, if it has one, as the network might, and forgets the link's back-off.
func (l *Link) Break() {
	if d := l.direct.Load(); d != nil {
		d.conn.Close()
	}
	l.mux.mu.Lock()
	defer l.mux.mu.Unlock()
	l.backoff, l.retryAt = 0, 0
}

// PauseDelivery keeps the Mux from taking any frame, until resume is called.
func (m *Mux) PauseDelivery() (resume func()) {
	m.delivering.Lock()
	return m.delivering.Unlock
}

// UseUpAttempts leaves the Mux no room for an attempt.
func (m *Mux) UseUpAttempts() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.attempts += maxAttempts
}
