// Reads a range with Arrow's C++ library. Usage: read HOST:PORT
#include <arrow/api.h>
#include <arrow/flight/client.h>

#include <iostream>

arrow::Status Read(const std::string& address) {
  ARROW_ASSIGN_OR_RAISE(auto location, arrow::flight::Location::Parse("grpc://" + address));
  ARROW_ASSIGN_OR_RAISE(auto client, arrow::flight::FlightClient::Connect(location));
  ARROW_ASSIGN_OR_RAISE(auto stream, client->DoGet({R"({"dataset": "digits", "start": 2, "stop": 6})"}));
  ARROW_ASSIGN_OR_RAISE(auto batches, stream->ToRecordBatches());
  int64_t pixels = 0;
  std::cout << "labels";
  for (const auto& batch : batches) {
    for (auto label : static_cast<arrow::Int64Array&>(*batch->GetColumnByName("label"))) std::cout << " " << *label;
    auto images = static_cast<arrow::ExtensionArray&>(*batch->GetColumnByName("image")).storage();
    for (auto pixel : static_cast<arrow::UInt8Array&>(*static_cast<arrow::FixedSizeListArray&>(*images).values())) {
      pixels += *pixel;
    }
  }
  std::cout << " pixels " << pixels << "\n";
  return arrow::Status::OK();
}

int main(int count, char** arguments) {
  auto status = count == 2 ? Read(arguments[1]) : arrow::Status::Invalid("give HOST:PORT");
  if (!status.ok()) std::cerr << status.ToString() << "\n";
  return status.ok() ? 0 : 1;
}
