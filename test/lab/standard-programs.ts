import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import type { KubeLab } from './labs.js';

/** A folder with kubernetes-csi's snapshot controller and four sidecars, their RBAC files and the snapshot CRDs, if one was given. */
export const CSI_SIDECARS = process.env.CSI_SIDECARS;

const SIDECARS = ['csi-provisioner', 'csi-snapshotter', 'csi-resizer', 'csi-attacher'];
const GROUPS = '--feature-gates=CSIVolumeGroupSnapshot=true';

const filesLike = (pattern: RegExp) =>
  readdirSync(CSI_SIDECARS!)
    .filter((file) => pattern.test(file))
    .map((file) => join(CSI_SIDECARS!, file));

export function standardCrds() {
  return filesLike(/snapshot\.storage\.k8s\.io_.*\.yaml$/).map((path) => parse(readFileSync(path, 'utf8')));
}

/** Gives each program the rights that docs/claims.md asks for: those of its project's own file, and two more. */
export async function installStandardRights(kube: KubeLab) {
  await kube.kubectl('apply', ...filesLike(/^rbac-.*\.yaml$/).map((path) => `--filename=${path}`));
  await kube.kubectl('create', 'clusterrole', 'lacking', '--verb=get', '--resource=secrets,volumeattributesclasses');
  const accounts = SIDECARS.map((name) => `--serviceaccount=default:${name}`);
  await kube.kubectl('create', 'clusterrolebinding', 'lacking', '--clusterrole=lacking', ...accounts);
}

/** A pod that runs one program under that program's own account. */
function podOf(program: string, metadata: object, args: string[], folders: Record<string, string> = {}) {
  const mounted = Object.entries({ programs: CSI_SIDECARS!, ...folders });
  const field = (name: string, fieldPath: string) => ({ name, valueFrom: { fieldRef: { fieldPath } } });
  const container = {
    name: program,
    image: 'localhost/busybox:lab',
    command: [`/programs/${program}`, '-v=2', ...args],
    env: [field('NAMESPACE', 'metadata.namespace'), field('POD_NAME', 'metadata.name')],
    volumeMounts: mounted.map(([name]) => ({ name, mountPath: `/${name}`, readOnly: true })),
  };
  const spec = {
    nodeName: 'node1',
    serviceAccountName: program,
    terminationGracePeriodSeconds: 1,
    containers: [container],
    volumes: mounted.map(([name, path]) => ({ name, hostPath: { path, type: 'Directory' } })),
  };
  return { apiVersion: 'v1', kind: 'Pod', metadata, spec };
}

export function snapshotControllerPod() {
  const metadata = { name: 'snapshot-controller', namespace: 'kube-system' };
  // At its default of five requests a second, a group would take several seconds.
  const rate = ['--kube-api-qps=200', '--kube-api-burst=400'];
  return podOf(metadata.name, metadata, ['--leader-election', GROUPS, ...rate]);
}

/** The sidecars that a back end needs, with the flags of docs/claims.md. `folder` has its controller's socket. */
export function sidecarPods(
  backend: string,
  folder: string,
  { attachRequired = false, storageCapacity = false, provisionsOnly = false },
) {
  const flags = {
    'csi-provisioner': [
      '--extra-create-metadata',
      ...(storageCapacity ? ['--enable-capacity', '--capacity-ownerref-level=0'] : []),
    ],
    ...(!provisionsOnly && { 'csi-snapshotter': [GROUPS], 'csi-resizer': [] }),
    ...(attachRequired && { 'csi-attacher': [] }),
  };
  return Object.entries(flags).map(([program, own]) => {
    const metadata = { name: `${backend}-${program}`, namespace: 'default' };
    return podOf(program, metadata, ['--csi-address=/csi/csi.sock', '--timeout=2m', ...own], { csi: folder });
  });
}

export async function logsOf(kube: KubeLab, pods: { metadata }[]) {
  const logs = pods.map(async ({ metadata: { name, namespace } }) => {
    const command = ['kubectl', 'logs', `--namespace=${namespace}`, name];
    return `${name}:\n${(await kube.on('cp', command, { reject: false, all: true })).all}`;
  });
  return Promise.all(logs);
}
