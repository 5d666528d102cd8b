import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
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

/** Installs the chart's service accounts in the namespace `hawser`, and its policies. Gives kubeconfigs for the lab's machines. */
export async function installAccounts(kube: KubeLab) {
  const policies = ['holds', 'labels', 'presence', 'tasks'].map((name) => `node-policy-${name}`);
  const parts = ['namespaces', 'controller-rights', 'node-rights', ...policies];
  const chart = ['template', 'hawser', join(REPO, 'deploy/chart'), '--namespace=hawser', '--set=createNamespace=true'];
  const { stdout: input } = await execa('helm', [
    ...chart,
    ...parts.map((name) => `--show-only=templates/${name}.yaml`),
  ]);
  await kube.on('cp', ['kubectl', 'apply', '-f', '-'], { input });
  const configOf = async (account: string, ...binding: string[]) => {
    const token = await kube.kubectl(
      'create',
      'token',
      `hawser-${account}`,
      '-n',
      'hawser',
      '--duration=6h',
      ...binding,
    );
    return writeKubeconfig(kube, 'https://10.77.0.1', { token });
  };
  return {
    controller: await configOf('controller'),
    /** Its token names the node, as a pod's does, and ends with that Node. A machine that has just booted may have none yet. */
    node: (name: string) =>
      eventually(() => configOf('node', '--bound-object-kind=Node', `--bound-object-name=${name}`)),
  };
}

function writeKubeconfig(kube: KubeLab, server: string, user: object) {
  const cluster = {
    server,
    'tls-server-name': 'kubernetes.default.svc',
    'certificate-authority': join(kube.dir, 'pki/ca.crt'),
  };
  const path = join(scratch(), 'kubeconfig');
  writeFileSync(
    path,
    JSON.stringify({
      'current-context': 'lab',
      clusters: [{ name: 'lab', cluster }],
      users: [{ name: 'lab', user }],
      contexts: [{ name: 'lab', context: { cluster: 'lab', user: 'lab' } }],
    }),
  );
  return path;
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
  const admin = { 'client-certificate': pki('admin.crt'), 'client-key': pki('admin.key') };
  const server = `https://127.0.0.1:${link.port}`;
  const kubeconfigOf = (token: string) => writeKubeconfig(kube, server, { token });
  return { kubeconfig: writeKubeconfig(kube, server, admin), kubeconfigOf, link, close: link.close };
}

/** Runs `hawser serve --store kubernetes` on one of the lab's machines, as that node and with the administrator's rights. */
export function serveOn(kube: KubeLab, machine: string, args: string[], dir = scratch()) {
  return serve(['--store', 'kubernetes', '--node-id', machine, ...args], { prefix: kube.prefix(machine), dir });
}

/** Kills the lab's API server, starts it again, and waits until it is ready. */
export async function restartApiServer(kube: KubeLab) {
  await kube.restart('cp', 'kube-apiserver');
  await eventually(() => kube.kubectl('get', '--raw', '/readyz'), 90_000).catch(async (cause) => {
    const { stdout } = await kube.on('cp', ['tail', '/var/log/kube-apiserver.log']);
    throw new Error(`The API server did not come back:\n${stdout}`, { cause });
  });
}
