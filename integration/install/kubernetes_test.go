//go:build linux

package install

import (
	"fmt"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"ringproxy/integration/testbed"
)

// object is what the test needs of a ConfigMap or a StatefulSet.
type object struct {
	Kind string
	Data map[string]string
	Spec struct {
		Replicas int
		Service  string `yaml:"serviceName"`
		Template struct {
			Spec struct {
				Containers []struct {
					Args   []string
					Mounts []struct {
						Name string
						Path string `yaml:"mountPath"`
					} `yaml:"volumeMounts"`
				}
			}
		}
	}
}

// No pod is run. The proxies get the manifest's arguments and topology, with
// its mounts and addresses changed for directories and loopback ports.
func TestTheStatefulSetsArgumentsFormACluster(t *testing.T) {
	t.Parallel()
	objects := make(map[string]object)
	for text := range strings.SplitSeq(read(t, checkout, "configs/kubernetes/ringproxy.yaml"), "\n---\n") {
		var o object
		testbed.Must(t, yaml.Unmarshal([]byte(text), &o))
		objects[o.Kind] = o
	}
	set := objects["StatefulSet"].Spec
	container := set.Template.Spec.Containers[0]

	var names, peers []string
	for i, server := range testbed.StartServers(t, testbed.Redis, 3) {
		names = append(names, fmt.Sprintf("redis-%d.redis:6379", i), server.Addr)
	}
	for i := range set.Replicas {
		peers = append(peers, testbed.FreeAddr(t))
		names = append(names, fmt.Sprintf("ringproxy-%d.%s:7500", i, set.Service), peers[i])
	}
	var pods []*testbed.Proxy
	var listens []string
	for i := range set.Replicas {
		p, listen := testbed.Host{}.NewProxy(t, ""), testbed.FreeAddr(t)
		local := append([]string{"0.0.0.0:7500", peers[i], "0.0.0.0:7400", p.Admin, "0.0.0.0:6380", listen}, names...)
		for _, mount := range container.Mounts {
			local = append(local, mount.Path, p.Dir)
		}
		localize := strings.NewReplacer(local...).Replace
		p.WriteFile("secret", "one secret for all three pods")
		p.WriteFile("ringproxy.yaml", localize(objects["ConfigMap"].Data["ringproxy.yaml"]))
		args := localize(strings.ReplaceAll(strings.Join(container.Args, "\n"), "$(POD)", fmt.Sprint("ringproxy-", i)))
		p.Args = append(append(p.Args[:1], strings.Split(args, "\n")...), "--listen=cache="+listen)
		p.Launch()
		pods, listens = append(pods, p), append(listens, listen)
	}
	for i, p := range pods {
		p.AwaitReady()
		testbed.Dial(t, listens[i]).Exchange(testbed.RESP("INCR", "n"), fmt.Sprintf(":%d\r\n", i+1))
	}
	testbed.Eventually(t, "three voters", func() bool { return pods[0].Status().Voters() == 3 })
}
