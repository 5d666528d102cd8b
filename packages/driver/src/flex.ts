import { type InlineVolumes, serveFlex } from '@hawser/frontend-flex';
import type { Engine } from '@hawser/sdk/engine';
import { type Component, owning } from './component.js';
import type { ResolvedOptions } from './options.js';

/** Serves the Flex driver. To refuse inline volumes, it asks the API server which of a pod's volumes are inline. */
export async function startFlex(engine: Engine, flexDir: string, options: ResolvedOptions): Promise<Component> {
  const { kubeletDir, kubernetes, flexInline = kubernetes ? 'refuse' : 'allow' } = options;
  if (flexInline === 'allow') return serveFlex(engine, { flexDir, kubeletDir });

  const [{ connectKube }, { PODS }] = await Promise.all([import('@hawser/kube'), import('./kube-resources.js')]);
  const client = await connectKube();
  const inlineVolumes: InlineVolumes = async ({ uid, name, namespace }, signal) => {
    const pod = await client.get(PODS, { name, namespace }, signal);
    if (pod?.metadata.uid !== uid) return undefined;
    return (pod.spec?.volumes ?? []).filter(({ flexVolume }) => flexVolume).map((volume) => volume.name);
  };
  return owning(client, () => serveFlex(engine, { flexDir, kubeletDir, inlineVolumes }));
}
