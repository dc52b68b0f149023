"""The classification stage over gRPC."""

import grpc

from neurorad.classification.classifier import classify
from neurorad.core.bundle import Bundle
from neurorad.core.errors import InputError
from neurorad.core.result import Risk, Withheld
from neurorad.rpc.messages import decode_features, decode_numbers, encode_risk
from neurorad.rpc.server import Context
from neurorad.rpc.stage import Stage
from neurorad.rpc.v1 import classification_pb2 as pb
from neurorad.rpc.v1.classification_pb2_grpc import add_ClassificationServiceServicer_to_server


class Service(Stage):
    name = "classification"

    def register(self, server: grpc.aio.Server) -> None:
        add_ClassificationServiceServicer_to_server(self, server)  # type: ignore[arg-type]

    def warm_up(self) -> None:
        for bundle in self.store.bundles():
            if classifier := bundle.manifest.classifier:
                typical = dict(zip(classifier.inputs, classifier.training_mean, strict=True))
                classify(bundle, typical, typical)

    async def Classify(
        self, request: pb.ClassifyRequest, context: Context[pb.ClassifyResponse]
    ) -> pb.ClassifyResponse:
        def work(bundle: Bundle) -> Risk | Withheld:
            if bundle.manifest.classifier is None:
                raise InputError(f"Model {bundle.name} has no classifier, so it gives no risk.")
            return classify(bundle, decode_features(request.features), decode_numbers(request.clinical))

        async with self.call(context):
            answer = await self.run(request.model_digest, work)
            if isinstance(answer, Withheld):
                return pb.ClassifyResponse(withheld=pb.Withheld(reasons=answer.reasons))
            return pb.ClassifyResponse(risk=encode_risk(answer))
