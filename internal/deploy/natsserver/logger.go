package natsserver

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
)

// logger receives the server's log. It is the only place where the server says why it could not
// start, or why a route or its store failed. The rest is routine, and is passed on at debug level.
type logger struct {
	log          *slog.Logger
	token        string
	fatal        chan error // holds the first
	refusedRoute sync.Once  // the server tries again every second
	sameName     sync.Once
	failedWrite  sync.Once
}

// The server tells of trouble with its store only in these words.
var (
	unwritable = regexp.MustCompile(`[Cc]ritical write error|will be DISABLED|disabling JetStream`)
	unreadable = regexp.MustCompile(`(?i)stream (metafile|checksum)|Error reading metafile|Error recreating stream`)
)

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
	left := strings.HasSuffix(text, ": EOF") // a member that closes in a handshake; one that refuses sends an alert
	if onRoute && !left && (strings.Contains(text, "Authorization Violation") || strings.Contains(text, "TLS")) {
		l.refusedRoute.Do(func() {
			l.log.Warn("troupe: a route between NATS servers was refused; all need the same token and must trust each other's certificates", "error", text)
		})
	}
	if strings.Contains(text, "duplicate name") {
		l.sameName.Do(func() {
			l.log.Warn("troupe: two NATS servers have one name; each needs its own address in Routes, and a store that is no copy of another's", "error", text)
		})
	}
	l.Warnf(format, v...)
}

func (l *logger) Warnf(format string, v ...any) {
	text := strings.TrimSpace(l.text(format, v))
	switch {
	case unwritable.MatchString(format):
		l.failedWrite.Do(func() {
			l.log.Error("troupe: this process's NATS server can no longer write its store; make room on that disk or mend it, and restart the process", "error", text)
		})
	case unreadable.MatchString(format):
		l.log.Error("troupe: a stream in the store cannot be read, and the NATS server starts without it", "error", text)
	}
	l.log.Debug(text, "from", "nats-server")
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
