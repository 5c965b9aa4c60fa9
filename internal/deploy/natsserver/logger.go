package natsserver

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
)

// logger receives the server's log. It is the only place where the server says why it could not
// start or why a route failed. The rest is routine, and is passed on at debug level.
type logger struct {
	log          *slog.Logger
	token        string
	fatal        chan error // holds the first
	refusedRoute sync.Once  // the server tries again every second
	sameName     sync.Once
}

func newLogger(log *slog.Logger, token string) *logger {
	return &logger{log: log, token: token, fatal: make(chan error, 1)}
}

func (l *logger) Fatalf(format string, v ...any) {
	text := l.text(format, v)
	if strings.Contains(text, "JetStream") {
		text += "; set StoreDir (TROUPE_STORE), or TMPDIR, to a folder that can be written"
	}
	select {
	case l.fatal <- errors.New(text):
	default:
	}
}

func (l *logger) Errorf(format string, v ...any) {
	text := l.text(format, v)
	onRoute := strings.Contains(text, " - rid:")
	if onRoute && (strings.Contains(text, "Authorization Violation") || strings.Contains(text, "TLS")) {
		l.refusedRoute.Do(func() {
			l.log.Warn("troupe: a route between NATS servers was refused; all need the same token and must trust each other's certificates", "error", text)
		})
	}
	if strings.Contains(text, "duplicate name") {
		l.sameName.Do(func() {
			l.log.Warn("troupe: two NATS servers have one name; each needs its own address in Routes, and a store that is no copy of another's", "error", text)
		})
	}
	l.log.Debug(text, "from", "nats-server")
}

func (l *logger) Warnf(format string, v ...any) {
	l.log.Debug(l.text(format, v), "from", "nats-server")
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}

func (l *logger) text(format string, v []any) string {
	text := fmt.Sprintf(format, v...)
	if l.token == "" {
		return text
	}
	return strings.ReplaceAll(text, l.token, "[token]")
}
