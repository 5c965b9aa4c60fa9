package launch

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"
)

// progressEvery is the time between two lines about one copy.
const progressEvery = 3 * time.Second

// shipScript defines the shell's side of shipping. A file is kept as copies/HASH/NAME in the user's cache
// folder. It gets that name only once its hash is right, and the hash is checked again before each use.
// Hosts may share the folder, so each step is safe while another host takes the same one.
//
// The launcher sends a file's bytes right after the line that calls take, and nothing more until it has
// the answer, so head cannot read too far. If take fails the shell must exit, or it would run the rest.
//
// A copy's folder is touched every few minutes for as long as the shell lives. Of those that have not been
// touched for half an hour, prune keeps only what is among the four newest, and that for 30 days.
var shipScript = oneLine(`
	store=${XDG_CACHE_HOME:-$HOME/.cache}/troupe;
	case $store in /*) ;; *) store=$HOME/.cache/troupe;; esac;
	refuse() { echo "` + ready + ` failed $*"; fail; };
	sum() { { sha256sum || shasum -a 256 || sha256 || openssl dgst -sha256; } 2>/dev/null <"$1"; };
	good() { [ -f "$2" ] && case $(sum "$2") in *$1*) ;; *) false;; esac; };
	use() {
		[ -n "$(sum /dev/null)" ] || refuse "it has none of sha256sum, shasum, sha256 and openssl";
		for hash in "$@"; do
			(umask 077; mkdir -p "$store/copies/$hash") && touch "$store/copies/$hash" ||
				refuse "cannot write to $store: set XDG_CACHE_HOME there to a folder that can be written";
		done;
		(cd "$store/copies" && while sleep 300 && kill -0 $$; do touch -c "$@"; done) </dev/null >/dev/null 2>&1 &
		prune 2>/dev/null; echo "` + ready + ` $store";
	};
	prune() (
		cd "$store/copies" || exit; n=0;
		for hash in $(ls -t | grep '^[0-9a-f]\{64\}$'); do
			n=$((n+1)); minutes=30; [ $n -gt 4 ] || minutes=43200;
			find $hash -prune -mmin +$minutes -exec rm -rf {} \; ;
			find $hash -name '.part-*' -mmin +30 -exec rm -f {} \; ;
		done
	);
	has() { if good $1 "$store/copies/$1/$2"; then echo ` + ready + ` yes; else echo ` + ready + ` no; fi; };
	take() {
		file=$store/copies/$1/$2; part=$store/copies/$1/.part-$4;
		{ [ $3 = 0 ] || head -c $3; } >"$part" || { rm -f "$part"; refuse "cannot write to $store: is its disk full?"; };
		good $1 "$part" || { rm -f "$part"; refuse "the copy has another hash: was the file changed meanwhile?"; };
		good $1 "$file" || { chmod 500 "$part" && mv -f "$part" "$file"; } || { rm -f "$part"; refuse "cannot write to $store"; };
		rm -f "$part"; echo ` + ready + `;
	};
	place() {
		mkdir -p "${2%/*}" && { [ -h "$2" ] || ln -sf "$1" "$2" 2>/dev/null || [ -h "$2" ]; } || refuse "cannot write to $store/work";
		echo ` + ready + `;
	};`)

var errHostGone = errors.New("the host has gone")

// ship copies what the node's host lacks, and returns p as it is there.
func (r *run) ship(node int, s *session, p program) (program, error) {
	err := r.Shipment.suits(s.system, s.machine)
	if err == nil {
		err = r.copyAll(node, s)
	}
	if errors.Is(err, errHostGone) {
		return p, r.lostLogin(node)
	} else if err != nil {
		return p, notStarted{&ExitError{126, fmt.Sprintf("cannot start %s: %v", r.name(node), err)}}
	}
	p.command = []string{r.Shipment.program.copy()}
	for _, arg := range r.Command[1:] {
		p.command = append(p.command, quote(r.Shipment.argument(arg)))
	}
	if r.Shipment.inputs != nil {
		p.dir = r.Shipment.work()
	}
	return p, nil
}

// copy and work return the shell's words for a file's copy, and for the folder that has links to the inputs.
func (f *shipped) copy() string  { return `"$store"/copies/` + f.hash + "/" + f.name() }
func (s *Shipment) work() string { return `"$store"/work/` + s.folder }

func (f *shipped) name() string { return quote(path.Base(f.place)) }

func (r *run) copyAll(node int, s *session) error {
	host := r.Nodes[node].Host.Name
	r.hosts[host].shipping.Lock()
	defer r.hosts[host].shipping.Unlock()
	call := func(line string, data io.Reader) (string, error) {
		answer, err := s.call(line, data)
		if err != nil {
			return "", errHostGone
		}
		if reason, failed := strings.CutPrefix(answer, "failed "); failed {
			return "", errors.New(reason)
		}
		return answer, nil
	}

	use := shipScript + " use"
	for _, f := range r.Shipment.files() {
		use += " " + f.hash
	}
	store, err := call(use, nil)
	if err != nil {
		return err
	}
	for _, f := range r.Shipment.files() {
		has, err := call("has "+f.hash+" "+f.name(), nil)
		if has == "no" {
			r.out.say("copying %s (%.1f MB) to %s", f.given, float64(f.size)/1e6, host)
			data := &progress{file: f, next: time.Now().Add(progressEvery), report: func(percent int64) {
				r.out.say("%s has %d%% of %s", host, percent, f.given)
			}}
			_, err = call(fmt.Sprintf("take %s %s %d %s", f.hash, f.name(), f.size, rand.Text()), data)
		}
		if err == nil && f != r.Shipment.program {
			_, err = call(fmt.Sprintf("place %s %s/%s", f.copy(), r.Shipment.work(), quote(f.place)), nil)
		}
		if err != nil {
			return fmt.Errorf("copy %s: %w", f.given, err)
		}
	}
	// Node 0 is the likeliest to write the results, and another host's folder may differ.
	if r.Shipment.inputs != nil && node == slices.IndexFunc(r.Nodes, func(n Node) bool { return n.Host.Name != "" }) {
		r.out.say("the nodes run beside their input files, in %s/work/%s on %s", store, r.Shipment.folder, host)
	}
	return nil
}

// progress reads exactly as many bytes of a file as were hashed, and says how far it is.
type progress struct {
	file   *shipped
	read   int64
	next   time.Time
	report func(percent int64)
}

func (p *progress) Read(b []byte) (int, error) {
	if p.read == p.file.size {
		return 0, io.EOF
	}
	if now := time.Now(); now.After(p.next) {
		p.next = now.Add(progressEvery)
		p.report(100 * p.read / p.file.size)
	}
	n, err := p.file.file.ReadAt(b[:min(int64(len(b)), p.file.size-p.read)], p.read)
	if p.read += int64(n); errors.Is(err, io.EOF) && p.read < p.file.size {
		err = io.ErrUnexpectedEOF // the file has shrunk
	}
	return n, err
}
