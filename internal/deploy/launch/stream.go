package launch

import (
	"bytes"
	"fmt"
	"sync"
	"time"
)

const (
	// maxLine bounds what is held for one stream. Another stream may break into a longer line.
	maxLine = 64 << 20
	// promptDelay is how long an unfinished line that someone may be waiting for is held back.
	promptDelay = 100 * time.Millisecond
	// maxPrompt tells the write of a prompt from that of a full buffer, which may end anywhere.
	maxPrompt = 512
)

// A stream passes on one node's standard output or standard error, in whole lines. It shows an
// unfinished line only if that looks like a prompt or a progress bar, and another stream that then
// writes to the same file starts a new line.
type stream struct {
	out     *output
	to      *destination
	tag     string
	raw     bool // it passes on every byte at once, and adds none
	prompts bool // the node reads input, so any unfinished line may be a question

	mu       sync.Mutex
	held     []byte      // the unfinished line
	progress bool        // that has a carriage return
	show     *time.Timer // for held; nil if none is set
	batch    []byte
}

// raw reports whether the job's output is one node's, unchanged.
func (j *Job) raw() bool { return len(j.Nodes) == 1 && !j.Tag }

func (r *run) stream(node int, to *destination) *stream {
	s := &stream{out: r.out, to: to, raw: r.raw(), prompts: r.hasInput(node)}
	if r.Tag {
		s.tag = fmt.Sprintf("[%d] ", node)
	}
	return s
}

// Write takes all the complete lines there are, so that a busy node costs one write a read.
func (s *stream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	whole := bytes.LastIndexByte(data, '\n') + 1
	if s.raw {
		whole = len(data)
	}
	if whole > 0 {
		s.held, s.progress = append(s.held, data[:whole]...), false
		s.flush()
	}
	s.held = append(s.held, data[whole:]...)
	// One at the very end may be the start of a CRLF, but then the rest is quick to follow.
	s.progress = s.progress || bytes.IndexByte(data[whole:], '\r') >= 0
	switch {
	case len(s.held) >= maxLine:
		s.flush()
	case len(s.held) > 0 && s.show == nil && (s.to.terminal || len(data) < maxPrompt && (s.progress || s.prompts && !s.to.file)):
		var timer *time.Timer
		timer = time.AfterFunc(promptDelay, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.show == timer {
				s.flush()
			}
		})
		s.show = timer
	}
	return len(data), nil
}

func (s *stream) flush() {
	if s.show != nil {
		s.show.Stop()
		s.show = nil
	}
	s.emit(s.held)
	s.held = s.held[:0]
}

// close gives the last line the newline it lacks.
func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held) > 0 {
		s.held = append(s.held, '\n')
	}
	s.flush()
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	if s.to.open == s && !s.raw {
		s.to.open = nil
		s.out.write(s.to, []byte{'\n'})
	}
}

// emit writes text, with the tag at the start of each line.
func (s *stream) emit(text []byte) {
	if len(text) == 0 {
		return
	}
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	s.batch = s.batch[:0]
	if s.to.open != nil && s.to.open != s && !s.raw {
		s.batch = append(s.batch, '\n')
	}
	begun := s.to.open == s
	for line := range bytes.Lines(text) {
		if !begun {
			s.batch = append(s.batch, s.tag...)
		}
		if s.tag != "" && s.to.terminal { // or a progress bar would overwrite its tag
			line = bytes.ReplaceAll(line, []byte{'\r'}, []byte("\r"+s.tag))
		}
		s.batch, begun = append(s.batch, line...), false
	}
	if s.to.open = nil; text[len(text)-1] != '\n' {
		s.to.open = s
	}
	s.out.write(s.to, s.batch)
}
