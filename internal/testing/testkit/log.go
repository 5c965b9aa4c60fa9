package testkit

import "log/slog"

// FirstWarning returns a logger, and a channel that gets the first line of its warnings and errors.
// The logger never blocks: it drops what comes while a line waits to be received.
func FirstWarning() (*slog.Logger, <-chan string) {
	first := make(lines, 1)
	return slog.New(slog.NewTextHandler(first, &slog.HandlerOptions{Level: slog.LevelWarn})), first
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}
