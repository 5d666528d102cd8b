import { CONFIG_MAPS } from '../kinds.js';
import { BACKEND_LABEL } from '../names.js';
import type { ReconcileContext } from './context.js';
import { type ProvisioningIntent, intentSchema } from './provisioning-intent.js';

// Existing clusters have these names.
export const INTENT_LABEL = 'hawser.dev/order';
const DATA_KEY = 'order';

/**
 * The volumes that may exist and have no PV yet. Each intent is stored before its volume is created, so that the next
 * leader can finish it even if the claim is gone. They are ConfigMaps. A finalizer on the claim would work too, but
 * each write to a claim makes Kubernetes's rate-limited binder process it again. Only the leader writes them, so it
 * reads them once.
 */
export class IntentStore {
  private readonly intents = new Map<string, ProvisioningIntent>();

  constructor(private readonly context: ReconcileContext) {}

  /** Returns the names of the intents that an earlier leader left. */
  async load(signal: AbortSignal): Promise<string[]> {
    const { client, namespace, engine } = this.context;
    const labelSelector = `${INTENT_LABEL},${BACKEND_LABEL}=${engine.name}`;
    for (const { metadata, data } of await client.list(CONFIG_MAPS, { namespace, labelSelector }, signal)) {
      try {
        this.intents.set(metadata.name, intentSchema.parse(JSON.parse(data?.[DATA_KEY] ?? '')));
      } catch {
        engine.log.warn('A provisioning intent is damaged or from a newer Hawser, and is left alone.', {
          configMap: metadata.name,
        });
      }
    }
    return [...this.intents.keys()];
  }

  get(name: string): ProvisioningIntent | undefined {
    return this.intents.get(name);
  }

  async add(intent: ProvisioningIntent, signal: AbortSignal): Promise<void> {
    const { client, namespace, engine } = this.context;
    const metadata = { name: intent.name, namespace, labels: { [INTENT_LABEL]: '', [BACKEND_LABEL]: engine.name } };
    await client.apply(CONFIG_MAPS, { metadata, data: { [DATA_KEY]: JSON.stringify(intent) } }, signal);
    this.intents.set(intent.name, intent);
  }

  async remove(name: string, signal: AbortSignal): Promise<void> {
    if (!this.intents.has(name)) return;
    await this.context.client.delete(CONFIG_MAPS, { name, namespace: this.context.namespace }, signal);
    this.intents.delete(name);
  }
}
