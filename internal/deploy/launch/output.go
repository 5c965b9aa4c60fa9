package launch

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// Once the nodes have ended, all that they wrote is in their pipes. Only a daemon that left the
// group can keep one open, and it is not waited for past this much silence or this many bytes,
// which is more than a pipe holds.
const (
	lingerTime  = 2 * time.Second
	lingerBytes = 2 << 20
)

// output merges the nodes' streams.
type output struct {
	stdout, stderr *destination

	relays   sync.WaitGroup
	finished context.Context
	end      func()

	// mu covers standard output and standard error alike, since they are often one file.
	mu  sync.Mutex
	err error // of the first write that failed
}

// A destination is a file that streams share.
type destination struct {
	w        io.Writer
	terminal bool
	file     bool    // a plain one, where nobody waits for a prompt
	open     *stream // whose unfinished line it ends with, or nil
}

func newOutput(stdout, stderr io.Writer) *output {
	o := &output{stdout: newDestination(stdout), stderr: newDestination(stderr)}
	outFile, _ := stdout.(*os.File)
	if errFile, _ := stderr.(*os.File); sameFile(outFile, errFile) {
		o.stderr = o.stdout
	}
	o.finished, o.end = context.WithCancel(context.Background())
	return o
}

func newDestination(w io.Writer) *destination {
	f, isFile := w.(*os.File)
	info, err := f.Stat()
	return &destination{w: w, terminal: isFile && term.IsTerminal(int(f.Fd())), file: err == nil && info.Mode().IsRegular()}
}

// ifTerminal returns the destination's file if that is a terminal, and otherwise nil.
func (d *destination) ifTerminal() io.Writer {
	if d.terminal {
		return d.w
	}
	return nil
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// relay copies from a pipe to a stream, and to any others. Its channel is closed when the pipe has ended.
func (o *output) relay(s *stream, p *pipe, others ...io.Writer) <-chan struct{} {
	done := make(chan struct{})
	o.relays.Go(func() {
		defer close(done)
		defer p.Close()
		defer s.close()
		_, _ = io.CopyBuffer(io.MultiWriter(append(others, s)...), p, make([]byte, 64<<10)) // a pipe that fails has ended
	})
	return done
}

// say writes a line of the launcher's own, without waiting for the reader.
func (o *output) say(format string, args ...any) {
	line := fmt.Appendf(nil, "troupe: "+format+"\n", args...)
	o.relays.Go(func() { (&stream{out: o, to: o.stderr}).emit(line) })
}

// write is called with mu held.
func (o *output) write(to *destination, data []byte) {
	if _, err := to.w.Write(data); err != nil && o.err == nil {
		o.err = fmt.Errorf("pass on the job's output: %w", err)
	}
}

// finish is called once the nodes have ended. Its channel tells when the rest is written.
func (o *output) finish() <-chan error {
	o.end()
	done := make(chan error, 1)
	go func() {
		o.relays.Wait()
		done <- o.err
	}()
	return done
}

// A pipe is the launcher's end of one stream.
type pipe struct {
	file     *os.File
	finished context.Context
	late     int // bytes read since finished
}

func (o *output) pipe() (*pipe, *os.File, error) {
	r, w, err := os.Pipe()
	return &pipe{file: r, finished: o.finished}, w, err
}

func (p *pipe) Read(b []byte) (int, error) {
	if p.late > lingerBytes {
		return 0, io.EOF
	}
	returned := make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(p.finished, func() {
		select {
		case <-returned:
		case <-time.After(lingerTime):
			_ = p.file.Close() // pipes have no deadlines on Windows
		}
	})()
	n, err := p.file.Read(b)
	if p.finished.Err() != nil {
		p.late += n
	}
	return n, err
}

func (p *pipe) Close() error { return p.file.Close() }

// readLine reads one line, and nothing after it.
func (p *pipe) readLine() (string, error) {
	var line []byte
	for b := make([]byte, 1); ; line = append(line, b[0]) {
		if _, err := io.ReadFull(p, b); err != nil || b[0] == '\n' {
			return string(line), err
		}
	}
}
