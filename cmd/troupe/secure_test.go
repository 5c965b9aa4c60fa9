//go:build unix

package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/troupe/troupe/internal/testing/testkit"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A certificate is the files of one that is its own authority, for servers and clients on loopback.
type certificate struct{ cert, key string }

func newCertificate(t *testing.T) certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		NotAfter:              time.Now().Add(time.Hour),
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	file := func(kind string, der []byte) string {
		return writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return certificate{
		cert: file("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, public, private))),
		key:  file("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private))),
	}
}

func (c certificate) variables() []string {
	return []string{"NATS_CA=" + c.cert, "NATS_CERT=" + c.cert, "NATS_KEY=" + c.key}
}

// existingServer starts a server as an operator would, and returns the variable that names it.
func existingServer(t *testing.T, opts *server.Options) string {
	t.Helper()
	opts.Host, opts.Port, opts.NoSigs = "127.0.0.1", server.RANDOM_PORT, true
	opts.AuthTimeout, opts.TLSTimeout, opts.StoreDir = patience.Seconds(), patience.Seconds(), t.TempDir()
	s := must(server.NewServer(opts))
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(patience) {
		t.Fatal("the server did not start")
	}
	return "NATS_URL=" + s.ClientURL()
}

func TestCredentialsFileAndMutualTLS(t *testing.T) {
	t.Parallel()
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	accountKey := must(account.PublicKey())
	accounts := &server.MemAccResolver{}
	if err := accounts.Store(accountKey, must(jwt.NewAccountClaims(accountKey).Encode(operator))); err != nil {
		t.Fatal(err)
	}
	userJWT := must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account))
	creds := "NATS_CREDS=" + writeFile(t, string(must(jwt.FormatUserConfig(userJWT, must(user.Seed())))))
	c := newCertificate(t)
	url := existingServer(t, &server.Options{
		TrustedKeys:     []string{must(operator.PublicKey())},
		AccountResolver: accounts,
		TLSConfig:       must(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: c.cert, KeyFile: c.key, CaFile: c.cert, Verify: true})),
	})
	good := append(c.variables(), url, creds, "TROUPE_RANKS=3")
	expectSums(t, byHand(t, "sum", good, "", ""), "001")

	byHand(t, "sum", good, "NATS_CREDS=")[0].expect(1, "NATS_CREDS")
	byHand(t, "sum", good, "NATS_CA=")[0].expect(1, "NATS_CA")
	byHand(t, "sum", good, "NATS_CERT= NATS_KEY=")[0].expect(1, "NATS_CERT")

	command(t, good, "hang", "receive cycle").start().await(4, "(began)")
	tools, flags := scene{process: &process{t: t}}, []string{
		"-s", strings.TrimPrefix(url, "NATS_URL="), "-creds", strings.TrimPrefix(creds, "NATS_CREDS="),
		"-tlsca", c.cert, "-tlscert", c.cert, "-tlskey", c.key,
	}
	tools.settles(regexp.MustCompile("cycle: "), append([]string{"why"}, flags...)...)
	tools.settles(regexp.MustCompile("4 recv"), append([]string{"ps"}, flags...)...)
	tools.troupe(append([]string{"ps"}, flags[:6]...)...).expect(1, "NATS_CERT")
	tools.troupe(slices.Concat([]string{"ps"}, flags[:2], flags[4:])...).expect(1, "NATS_CREDS")
}

func TestToolsLogInWithAnNKeyAndStartTLSFirst(t *testing.T) {
	t.Parallel()
	c, user := newCertificate(t), must(nkeys.CreateUser())
	url := existingServer(t, &server.Options{
		Nkeys:             []*server.NkeyUser{{Nkey: must(user.PublicKey())}},
		TLSConfig:         must(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: c.cert, KeyFile: c.key})),
		TLSHandshakeFirst: true,
	})
	seed := string(must(user.Seed()))
	ps := func(flags ...string) *process {
		return command(t, []string{url}, append([]string{"troupe", "ps", "-timeout", "50ms", "-tlsfirst", "-tlsca", c.cert}, flags...)...)
	}
	ps("-nkey", writeFile(t, seed)).expect(1, "no node answered") // so it has logged in
	ps().expect(1, "Authorization Violation")
	mistaken := ps("-nkey", seed)
	if mistaken.expect(1, "must name a file"); strings.Contains(mistaken.stderr.String(), seed) {
		t.Errorf("the error shows the seed: %s", &mistaken.stderr)
	}
}

func TestNodesLogInWithAnNKey(t *testing.T) {
	t.Parallel()
	user := must(nkeys.CreateUser())
	url := existingServer(t, &server.Options{Nkeys: []*server.NkeyUser{{Nkey: must(user.PublicKey())}}})
	seed := "NATS_NKEY=" + writeFile(t, string(must(user.Seed()))+"\r\n")
	expectSums(t, byHand(t, "sum", []string{url, seed, "TROUPE_RANKS=3"}, "", ""), "001")
	byHand(t, "sum", []string{url}, "")[0].expect(1, "NATS_NKEY")

	remote := overSSH(t, "-hosts", "alpha,beta", "-ranks", "3", self, "sum")
	remote.cmd.Env = append(remote.cmd.Env, url, seed)
	expectLines(t, remote.expect(0), sums("001")...)
	// The launcher's own server takes its token, and no key.
	expectSums(t, []*process{command(t, []string{seed}, "troupe", "run", "-ranks", "2", self, "sum")}, "00")
}

type permission struct{ purpose, verb, subject string }

func documentedPermissions() []permission {
	var all []permission
	row := regexp.MustCompile("(?m)^\\| (everything|the arbiter) \\| (publish|subscribe) \\| `(.+)` \\|")
	for _, m := range row.FindAllStringSubmatch(string(must(os.ReadFile("../../docs/servers.md"))), -1) {
		all = append(all, permission{m[1], m[2], m[3]})
	}
	return all
}

// restricted returns the variables for a user who has these permissions and no others.
func restricted(t *testing.T, jetStream bool, granted []permission) []string {
	t.Helper()
	// An empty list would allow everything.
	allow := map[string][]string{"publish": {"unused"}, "subscribe": {"unused"}}
	for _, p := range granted {
		allow[p.verb] = append(allow[p.verb], p.subject)
	}
	url := existingServer(t, &server.Options{JetStream: jetStream, Users: []*server.User{{
		Username: "me",
		Password: "secret",
		Permissions: &server.Permissions{
			Publish:   &server.SubjectPermission{Allow: allow["publish"]},
			Subscribe: &server.SubjectPermission{Allow: allow["subscribe"]},
		},
	}}})
	return []string{url, "NATS_USER=me", "NATS_PASSWORD=secret", "TROUPE_RANKS=3"}
}

func TestDocumentedPermissionsAreEnough(t *testing.T) {
	t.Parallel()
	expectSums(t, byHand(t, "decide", restricted(t, true, documentedPermissions()), "", ""), "001")
	forJobs := slices.DeleteFunc(documentedPermissions(), func(p permission) bool { return p.purpose != "everything" })
	expectSums(t, byHand(t, "sum", restricted(t, false, forJobs), "", ""), "001")
}

func TestEachDocumentedPermissionIsNeededAndMissedByName(t *testing.T) {
	t.Parallel()
	for i, p := range documentedPermissions() {
		t.Run(p.verb+" "+p.subject, func(t *testing.T) {
			t.Parallel()
			others := slices.Delete(documentedPermissions(), i, i+1)
			byHand(t, "decide", restricted(t, true, others), "TROUPE_RANKS=1")[0].expect(1, "Permissions Violation", p.subject[:len(p.subject)-1])
		})
	}
}

func TestMembersWithTLSWarnOnlyOfTheRouteThatIsMissing(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	routes := []string{testkit.FreeAddress(t), testkit.FreeAddress(t), testkit.FreeAddress(t)}
	env := append(newCertificate(t).variables(), "NATS_TOKEN=secret", "TROUPE_ROUTES="+strings.Join(routes, ","))
	member := func(i int) *process {
		return command(t, append(slices.Clone(env), "TROUPE_CLUSTER_LISTEN="+routes[i]), "keeper", "pool").start()
	}
	early := []*process{member(0), member(1)}
	for _, p := range early {
		if !eventually(func() bool { return strings.Contains(p.stderr.String(), "routes=["+routes[2]+"]") }) {
			t.Fatalf("a member logged %q", &p.stderr)
		}
	}
	member(2)
	for _, p := range early {
		if p.await(1, "(hosting)"); strings.Contains(p.stderr.String(), "was refused") {
			t.Errorf("a member logged %q", &p.stderr)
		}
	}
}
