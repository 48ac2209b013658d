// The build puts OpenTelemetry's SDK in this module's own file, so that nobody has to install it.
import { defaultTextMapGetter, ROOT_CONTEXT, type Tracer } from '@opentelemetry/api';
import { setGlobalErrorHandler, W3CTraceContextPropagator } from '@opentelemetry/core';
import { OTLPTraceExporter as JsonExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { OTLPTraceExporter as ProtobufExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from '@opentelemetry/resources';
import { BasicTracerProvider, BatchSpanProcessor } from '@opentelemetry/sdk-trace-base';
import { type CallRecord, TRACER_NAME, usageAttributes, writeSpans } from '../../ai/gateway.js';
import { OutageWarning } from '../report/outage-warning.js';
import type { RequestLog } from '../report/reporter.js';

/** Sends each request's spans to the collector that the `OTEL_` variables name. */
export class Traces {
  readonly #provider: BasicTracerProvider;
  readonly #tracer: Tracer;
  readonly #propagator = new W3CTraceContextPropagator();
  readonly #outageWarning: OutageWarning;

  constructor(protocol: 'http/protobuf' | 'http/json', warn: (message: string) => void) {
    const exporter = protocol === 'http/json' ? new JsonExporter() : new ProtobufExporter();
    this.#provider = new BasicTracerProvider({
      resource: defaultResource()
        .merge(resourceFromAttributes({ 'service.name': 'tokenweir' }))
        .merge(detectResources({ detectors: [envDetector] })),
      spanProcessors: [new BatchSpanProcessor(exporter)],
    });
    this.#tracer = this.#provider.getTracer(TRACER_NAME);
    this.#outageWarning = new OutageWarning((message) => warn(`spans were not delivered: ${message}`));
    setGlobalErrorHandler(this.#outageWarning.noteFailure);
  }

  add(entry: RequestLog, record: CallRecord): void {
    const { traceparent, tracestate, request, placement } = entry;
    writeSpans(
      this.#tracer,
      { record, request, destinations: placement?.destinations ?? [] },
      {
        parent: this.#propagator.extract(ROOT_CONTEXT, { traceparent, tracestate }, defaultTextMapGetter),
        startedAtMs: entry.arrivedAtMs,
        attributes: {
          ...usageAttributes(record.usage),
          'tokenweir.request_id': entry.id,
          'tokenweir.member': entry.member,
          'tokenweir.tag': entry.tag,
        },
      },
    );
  }

  /** Sends the spans that still wait. */
  close(): Promise<void> {
    return this.#provider.shutdown().catch(this.#outageWarning.noteFailure);
  }
}
