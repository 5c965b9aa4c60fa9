package natsbus

import (
	"log/slog"
	"sync"
	"time"
)

// A throttledLog logs each warning at most once in an interval, since the network decides how often it recurs.
type throttledLog struct {
	logger   *slog.Logger
	interval time.Duration
	last     sync.Map // when each message was last logged
}

func (l *throttledLog) warn(message string, args ...any) {
	last, _ := l.last.Load(message)
	if at, ok := last.(time.Time); !ok || time.Since(at) >= l.interval {
		l.last.Store(message, time.Now())
		l.logger.Warn(message, args...)
	}
}
