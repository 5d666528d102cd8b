// Hawser's real processes, with the variables that the operator gives their pods.
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { execa } from 'execa';
import { controllerPod, nodePod } from '../../../packages/operator/src/driver-pods.js';
import { readSettings } from '../../../packages/operator/src/settings.js';
import { freePorts } from '../../lab/etcd.js';
import { type CephLab, HAWSER } from '../../lab/labs.js';
import { serve } from '../../lab/serve.js';
import type { ApiServer } from './api-server.js';
import { nodeName } from './nodes.js';
import { copierOf, runPod } from './workloads.js';

/** kubelet's default for a readiness probe. */
const PROBE_MS = 10_000;
const SCRAPE_MS = 30_000;

/** These name what only a pod has. */
const POD_ONLY = /^(TMPDIR|HAWSER_(SET_.*|ENDPOINT|DATA_DIR|KUBELET_DIR|FLEX_DIR|NODE_ID|METRICS_ADDRESS))$/;

const OPERATOR = { HAWSER_IMAGE: 'registry.example/hawser:0.1.0', HAWSER_WORK_NAMESPACE: 'hawser-work' };
const PATH = [process.env.NODE_BIN, process.env.PATH].filter(Boolean).join(':');

export const nodeVersion = async () => (await execa('node', ['--version'], { env: { PATH } })).stdout;

export function usageOf(pid: number) {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  const MiB = (field: string) => Math.round(Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)?.[1]) / 1024);
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ').slice(11, 13);
  return { residentMiB: MiB('VmRSS'), peakMiB: MiB('VmHWM'), cpuSeconds: (Number(user) + Number(system)) / 100 };
}

export async function deployment(api: ApiServer, ceph: CephLab) {
  const backend = await api.json('POST', '/apis/hawser.dev/v1alpha1/storagebackends', {
    apiVersion: 'hawser.dev/v1alpha1',
    kind: 'StorageBackend',
    metadata: { name: 'ceph' },
    spec: {},
  });
  const driver = { backend, settings: readSettings({}, OPERATOR), namespace: 'hawser', nodePort: 9810, givingBack: [] };
  const running = new Set<() => Promise<unknown>>();

  async function start(name: string, pod: typeof nodePod, args: string[]) {
    const given = pod(driver).spec!.containers[0].env!.filter((one) => !POD_ONLY.test(one.name));
    const env = {
      ...Object.fromEntries(given.map((one) => [one.name, one.value])),
      PATH,
      KUBECONFIG: api.kubeconfigOf(name),
    };
    const address = `127.0.0.1:${(await freePorts(1))[0]}`;
    const served = await serve([`--set=configFile=${ceph.configFile}`, `--metrics-address=${address}`, ...args], {
      env,
    });
    const get = async (path: string) => (await fetch(`http://${address}${path}`)).text();
    const timers = Object.entries({ '/readyz': PROBE_MS, '/metrics': SCRAPE_MS }).map(([path, ms]) =>
      setInterval(() => get(path).catch(() => undefined), ms),
    );
    const stop = async (signal?: NodeJS.Signals) => {
      timers.forEach(clearInterval);
      running.delete(kill);
      await served.stop(signal);
      const complaints = served.output().match(/^.*"level":"(warn|error)".*$/gm) ?? [];
      if (complaints.length > 0) console.error(`${name} logged ${complaints.length} warnings:`, complaints.slice(0, 3));
    };
    const kill = () => stop('SIGKILL');
    running.add(kill);
    const held = async () => Number(/^hawser_holds\{state="held".*\} (\d+)$/m.exec(await get('/metrics'))?.[1]);
    return { pid: served.pid, stop, held };
  }

  return {
    controller: (name: string, ...args: string[]) => start(name, controllerPod, [`--node-id=${name}`, ...args]),
    agent: (n: number) => start(`agent-${n}`, nodePod, [`--node-id=${nodeName(n)}`]),

    /** With the DaemonSet's pods, which it watches. */
    async operator(nodes: number) {
      const { metadata, spec } = nodePod(driver);
      const wordsOf = (n: number) => ({ name: `hawser-ceph-node-${String(n).padStart(5, '0')}`, node: nodeName(n) });
      const first = wordsOf(0);
      const owner = { apiVersion: 'apps/v1', kind: 'DaemonSet', name: 'hawser-ceph-node', uid: randomUUID() };
      const pod = {
        metadata: { ...metadata, name: first.name, ownerReferences: [owner] },
        spec: { ...spec, nodeName: first.node },
      };
      const copy = copierOf(await runPod(api, 'hawser', pod), first);
      const others = Array.from({ length: nodes - 1 }, (_, n) => wordsOf(n + 1));
      await api.plant(others.map((words) => [`pods/hawser/${words.name}`, copy(words)]));
      const env = {
        ...OPERATOR,
        NODE_OPTIONS: '--max-semi-space-size=4',
        PATH,
        KUBECONFIG: api.kubeconfigOf('operator'),
      };
      const child = execa('node', [HAWSER, 'operator', '--log-level=warn'], { env, stderr: 'inherit', reject: false });
      running.add(() => (child.kill('SIGKILL'), child));
      return { pid: child.pid! };
    },

    stop: () => Promise.all([...running].map((kill) => kill())),
  };
}
