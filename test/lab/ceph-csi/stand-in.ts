// Stands in for ceph-csi's chart, whose images the lab cannot pull, and whose RBD plugin needs a kernel module.
// The chart's workloads are real, with pods that sleep. This process does the work of each pod for as long as that exists.
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import { NodeRpc } from '@hawser/frontend-csi/client';
import { NodeDefinition } from '../../../packages/frontend-csi/src/generated/csi/v1/node.js';
import { RegistrationDefinition } from '../../../packages/frontend-csi/src/generated/pluginregistration/registration.js';
import { type Service, methodDefinitionOf } from '../../../packages/frontend-csi/src/service.js';
import type { Installed } from '../installed.js';
import { scratch } from '../labs.js';
import { writeImage } from './contents.js';
import { OLD_DRIVER, OLD_FINALIZERS } from './kubernetes.js';

const NAMESPACE = 'ceph-csi-rbd';
const [CONTROLLER, PLUGIN] = ['ceph-csi-rbd-provisioner', 'ceph-csi-rbd-nodeplugin'];
const [, FINALIZER] = OLD_FINALIZERS;
const SOCKET = `kubelet/plugins_registry/${OLD_DRIVER}-reg.sock`;

function workload(kind: string, name: string) {
  const spec = {
    terminationGracePeriodSeconds: 1,
    containers: [{ name, image: 'localhost/busybox:lab' }],
    volumes: [{ name: 'socket-dir', emptyDir: { medium: 'Memory' } }],
  };
  const labels = { app: name };
  return {
    apiVersion: 'apps/v1',
    kind,
    metadata: { name, namespace: NAMESPACE },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
  };
}

function add(server: Server, service: Service, handlers: Record<string, (request) => unknown>) {
  for (const [name, handler] of Object.entries(handlers)) {
    const serve = async ({ request }, reply) => {
      try {
        reply(null, await handler(request));
      } catch (error) {
        reply(error);
      }
    };
    server.addService({ [name]: methodDefinitionOf(service, service.methods[name]) }, { [name]: serve });
  }
}

/** Registers with the node's kubelet. It mounts a copy of an image, and writes that back when it unmounts. */
async function startPlugin({ kube, ceph }: Installed, node: string) {
  const staged = new Map<string, { image: string; copy: string }>();
  const onNode = async (script: string, ...args: string[]) =>
    void (await kube.on(node, ['sh', '-ec', script, 'sh', ...args]));
  const unmount = (path: string) => onNode('if mountpoint -q "$1"; then umount "$1"; fi', path);

  const server = new Server();
  add(server, RegistrationDefinition, {
    getInfo: () => ({
      type: 'CSIPlugin',
      name: OLD_DRIVER,
      endpoint: `/var/lib/${SOCKET}`,
      supportedVersions: ['1.0.0'],
    }),
    notifyRegistrationStatus: () => ({}),
  });
  add(server, NodeDefinition, {
    nodeGetInfo: () => ({ nodeId: node }),
    nodeGetCapabilities: () => ({ capabilities: [{ rpc: { type: NodeRpc.STAGE_UNSTAGE_VOLUME } }] }),
    async nodeStageVolume({ stagingTargetPath: path, volumeContext: { pool, imageName } }) {
      if (staged.has(path)) return;
      const [image, copy] = [`${pool}/${imageName}`, join(scratch(), 'image')];
      await ceph.run(['rbd', 'export', '--no-progress', image, copy]);
      await onNode('mount -o loop "$1" "$2"', copy, path);
      staged.set(path, { image, copy });
    },
    nodePublishVolume: ({ stagingTargetPath, targetPath }) =>
      onNode('mountpoint -q "$2" || mount --mkdir --bind "$1" "$2"', stagingTargetPath, targetPath),
    async nodeUnpublishVolume({ targetPath }) {
      await unmount(targetPath);
      await onNode('[ ! -e "$1" ] || rmdir "$1"', targetPath);
    },
    async nodeUnstageVolume({ stagingTargetPath: path }) {
      const volume = staged.get(path);
      if (!volume) throw new Error(`The old plugin did not stage ${path}.`);
      await unmount(path);
      await writeImage(ceph, volume.image, readFileSync(volume.copy));
      staged.delete(path);
    },
  });

  const path = join(kube.dir, node, 'lib', SOCKET);
  rmSync(path, { force: true });
  await promisify(server.bindAsync.bind(server))(`unix://${path}`, ServerCredentials.createInsecure());
  return server;
}

/** Installs the chart's namespace, list of clusters and workloads. Returns the function that stops the work of their pods. */
export async function startStandIn(lab: Installed, clusters: string) {
  const { kube } = lab;
  const config = { name: 'ceph-csi-config', namespace: NAMESPACE };
  await kube.apply(
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: NAMESPACE } },
    { apiVersion: 'v1', kind: 'ConfigMap', metadata: config, data: { 'config.json': clusters } },
    workload('Deployment', CONTROLLER),
    workload('DaemonSet', PLUGIN),
  );

  /** As the standard attacher does. The object may be gone by now, and any other failure is tried again. */
  async function attach({ metadata: { name, deletionTimestamp, finalizers = [] }, status }) {
    const patch = (change: object, ...flags: string[]) =>
      kube.on(
        'cp',
        ['kubectl', 'patch', 'volumeattachment', name, '--type=merge', '-p', JSON.stringify(change), ...flags],
        {
          reject: false,
        },
      );
    if (deletionTimestamp) await patch({ metadata: { finalizers: finalizers.filter((one) => one !== FINALIZER) } });
    else if (!status.attached) {
      await patch({ metadata: { finalizers: [...new Set([...finalizers, FINALIZER])] } });
      await patch({ status: { attached: true } }, '--subresource=status');
    }
  }

  const plugins = new Map<string, Server>();
  async function followPods() {
    const { items } = await kube.get('pods,volumeattachments', '-n', NAMESPACE);
    const nodesOf = (app: string): string[] =>
      items
        .filter(({ metadata, status }) => metadata.labels?.app === app && status.phase === 'Running')
        .map(({ spec }) => spec.nodeName);
    for (const [node, server] of plugins) {
      if (nodesOf(PLUGIN).includes(node)) continue;
      server.forceShutdown();
      plugins.delete(node);
    }
    for (const node of nodesOf(PLUGIN)) if (!plugins.has(node)) plugins.set(node, await startPlugin(lab, node));
    if (nodesOf(CONTROLLER).length > 0)
      await Promise.all(items.filter(({ spec }) => spec.attacher === OLD_DRIVER).map(attach));
  }

  let isStopped = false;
  const following = (async () => {
    for (; !isStopped; await sleep(1000)) await followPods().catch((error) => process.stderr.write(`${error.stack}\n`));
  })();
  return async () => {
    isStopped = true;
    await following;
    for (const server of plugins.values()) server.forceShutdown();
  };
}
