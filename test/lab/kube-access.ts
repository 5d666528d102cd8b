import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type KubeLab, REPO, eventually, scratch } from './labs.js';
import { startRelay } from './relay.js';
import { serve } from './serve.js';

// A socket file crosses network namespaces, so this runs on `cp` and leads from one to the API server.
const BRIDGE = `
  const net = require('node:net');
  net.createServer((near) => {
    const far = net.connect({ host: '10.77.0.1', port: 443, noDelay: true });
    for (const [from, to] of [[near, far], [far, near]]) from.on('error', () => {}).on('close', () => to.end()).pipe(to);
  }).listen(process.argv[1]);`;

export type KubeAccess = Awaited<ReturnType<typeof reachKube>>;

/** Installs Hawser's custom resources, and waits until they are served. */
export async function installCrds(kube: KubeLab) {
  await kube.kubectl('apply', '--server-side', '-f', join(REPO, 'deploy/chart/crds'));
  await eventually(() => kube.kubectl('wait', '--for=condition=Established', 'crd', '--all'));
}

/**
 * Lets this process reach the lab's API server as its administrator: pass `kubeconfig` to `connectKube` or
 * `openKubeStore`. `link` breaks this one path, and no other.
 */
export async function reachKube(kube: KubeLab) {
  const path = join(kube.dir, 'api.sock');
  if (!existsSync(path)) {
    // It ends with the lab.
    const bridge = kube.on('cp', [process.execPath, '-e', BRIDGE, path], { reject: false, stdio: 'ignore' });
    bridge.unref();
    await eventually(() => existsSync(path) || Promise.reject(new Error('The bridge has not started.')), 20_000, 50);
  }
  const link = await startRelay({ path });
  const pki = (file: string) => join(kube.dir, 'pki', file);
  const cluster = {
    server: `https://127.0.0.1:${link.port}`,
    'tls-server-name': 'kubernetes.default.svc',
    'certificate-authority': pki('ca.crt'),
  };
  const kubeconfig = join(scratch(), 'kubeconfig');
  writeFileSync(
    kubeconfig,
    JSON.stringify({
      'current-context': 'lab',
      clusters: [{ name: 'lab', cluster }],
      users: [{ name: 'lab', user: { 'client-certificate': pki('admin.crt'), 'client-key': pki('admin.key') } }],
      contexts: [{ name: 'lab', context: { cluster: 'lab', user: 'lab' } }],
    }),
  );
  return { kubeconfig, link, close: link.close };
}

/** Runs `hawser serve --store kubernetes` on one of the lab's machines, as that node and with the administrator's rights. */
export function serveOn(kube: KubeLab, machine: string, args: string[], dir = scratch()) {
  return serve(['--store', 'kubernetes', '--node-id', machine, ...args], { prefix: kube.prefix(machine), dir });
}

/** Kills the lab's API server, starts it again, and waits until it is ready. */
export async function restartApiServer(kube: KubeLab) {
  // `cp` has its own process namespace, so this finds the lab's server alone.
  const script = `
    pid=$(pidof -s kube-apiserver); mapfile -d '' command </proc/$pid/cmdline; cd /proc/$pid/cwd; cd -P .
    kill -KILL $pid; while [[ -e /proc/$pid/fd/0 ]]; do sleep 0.1; done
    setsid -f "\${command[@]}" </dev/null &>>/var/log/kube-apiserver.log`;
  await kube.on('cp', ['bash', '-ec', script]);
  await eventually(() => kube.kubectl('get', '--raw', '/readyz'), 90_000);
}
